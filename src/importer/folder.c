#include "importer/folder.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

#define CHUNK (128 * KIB)

struct packing {
	struct archive *disk, *tar;
	struct archive_entry_linkresolver *links;
	const struct ids *ids;
	struct stat state;
	struct sink *sink;
	struct error *err;
	int sink_result;
};

static la_ssize_t write_out(struct archive *tar, void *context, const void *data, size_t len)
{
	struct packing *packing = context;

	if (packing->sink_result == 0)
		packing->sink_result = packing->sink->write(
			packing->sink, (struct span){ data, len }, packing->err);
	return packing->sink_result < 0 ? -1 : (la_ssize_t)len;
}

static int fail(const struct packing *packing, struct archive *archive, struct archive_entry *entry)
{
	int code = archive_errno(archive);

	if (packing->sink_result < 0)
		return packing->sink_result;
	return error_set(packing->err, -EIO, "cannot read '%.200s': %s%s%s",
	                 archive_entry_pathname(entry) ?: ".",
	                 archive_error_string(archive) ?: "it changed meanwhile",
	                 code > 0 ? ": " : "", code > 0 ? strerror(code) : "");
}

/* The caller stands for root, and so does the start of its range, as in rootless containers. */
static int64_t id_inside(int64_t id, unsigned own, unsigned base)
{
	if (id == own)
		return 0;
	return id >= base && id - base < IDS_PER_RANGE ? id - base : id;
}

/* Without what differs from one reading to the next, so that the same folder is the same layer. */
static void normalise(const struct ids *ids, struct archive_entry *entry)
{
	archive_entry_set_uid(entry, id_inside(archive_entry_uid(entry), ids->uid, ids->uid_base));
	archive_entry_set_gid(entry, id_inside(archive_entry_gid(entry), ids->gid, ids->gid_base));
	archive_entry_unset_atime(entry);
	archive_entry_unset_ctime(entry);
	archive_entry_unset_birthtime(entry);
}

static int pack_entry(struct packing *packing, struct archive_entry *entry)
{
	struct archive_entry *spare = NULL;
	char chunk[CHUNK];

	/* The layer being made must not be copied into itself. */
	if (archive_entry_filetype(entry) == AE_IFSOCK ||
	    (archive_entry_dev(entry) == packing->state.st_dev &&
	     (ino_t)archive_entry_ino64(entry) == packing->state.st_ino))
		return 0;
	archive_read_disk_descend(packing->disk);
	normalise(packing->ids, entry);
	archive_entry_linkify(packing->links, &entry, &spare);
	/* A name that is not ASCII gets a warning, and is written as its bytes. */
	if (archive_write_header(packing->tar, entry) < ARCHIVE_WARN)
		return fail(packing, packing->tar, entry);
	while (archive_entry_size(entry) > 0) {
		la_ssize_t len = archive_read_data(packing->disk, chunk, sizeof(chunk));

		if (len <= 0)
			return len < 0 ? fail(packing, packing->disk, entry) : 0;
		if (archive_write_data(packing->tar, chunk, (size_t)len) < 0)
			return fail(packing, packing->tar, entry);
	}
	return 0;
}

static int pack(struct packing *packing, struct archive_entry *entry)
{
	int status, r = 0;

	archive_read_disk_set_symlink_physical(packing->disk);
	archive_read_disk_set_behavior(packing->disk, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
	                                                      ARCHIVE_READDISK_NO_ACL |
	                                                      ARCHIVE_READDISK_NO_FFLAGS);
	archive_write_set_format_pax(packing->tar);
	archive_write_set_bytes_per_block(packing->tar, CHUNK);
	archive_entry_linkresolver_set_strategy(packing->links, archive_format(packing->tar));
	if (archive_write_open(packing->tar, packing, NULL, write_out, NULL) != ARCHIVE_OK)
		return fail(packing, packing->tar, entry);
	if (archive_read_disk_open(packing->disk, ".") != ARCHIVE_OK)
		return fail(packing, packing->disk, entry);
	while (r == 0 && (status = archive_read_next_header2(packing->disk, entry)) != ARCHIVE_EOF)
		r = status < ARCHIVE_WARN ? fail(packing, packing->disk, entry)
		                          : pack_entry(packing, entry);
	if (r < 0)
		archive_write_fail(packing->tar);
	else if (archive_write_close(packing->tar) != ARCHIVE_OK)
		r = fail(packing, packing->tar, entry);
	return r;
}

/* Only ever called in a process of its own, whose working folder may change. */
static int fetch_folder(struct source *source, const struct blob *blob, struct sink *sink,
                        struct error *err)
{
	const struct folder_source *folder = CONTAINER_OF(source, struct folder_source, source);
	struct packing packing = { .ids = &folder->store->ids, .sink = sink, .err = err };

	/* The state folder is left out whole, since it also holds keys. */
	if (fstatat(folder->store->fd, "..", &packing.state, 0) < 0 || chdir(folder->path) < 0)
		return error_errno(err, "cannot enter it");

	struct archive_entry *entry = archive_entry_new();
	packing.disk = archive_read_disk_new();
	packing.tar = archive_write_new();
	packing.links = archive_entry_linkresolver_new();
	int r = pack(&packing, entry);
	archive_entry_linkresolver_free(packing.links);
	archive_write_free(packing.tar);
	archive_read_free(packing.disk);
	archive_entry_free(entry);
	return r;
}

struct folder_source folder_source_of(const char *path, const struct template_store *store)
{
	return (struct folder_source){ { fetch_folder }, path, store };
}
