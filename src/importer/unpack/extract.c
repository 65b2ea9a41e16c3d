/*
 * libarchive only reads the tar. Where each entry goes is decided here, a part of its path at a
 * time, so that nothing lands outside the tree even if the walls around this process were gone.
 */
#include "importer/unpack/extract.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "importer/unpack/entry.h"
#include "importer/unpack/place.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"
#define TAR_BLOCK 512
#define CHUNK (256 * KIB)

struct extraction {
	struct entry entry;
	/* The folder that is open as entry.dir_fd, and what it was like before we added to it. */
	char *folder;
	struct stat folder_stat;
};

/* Without "." and spare slashes; empty for the root. NULL if it has "..". On the heap. */
static char *clean_path(const char *path)
{
	AUTO_BUF struct buf clean = { 0 };
	struct span part;

	for (struct span rest = span_of(path); span_take_item(&rest, '/', &part);) {
		if (span_is(part, ".."))
			return NULL;
		if (part.len == 0 || span_is(part, "."))
			continue;
		if (buf_len(&clean) > 0)
			buf_add_u8(&clean, '/');
		buf_add(&clean, part);
	}
	return span_dup(buf_span(&clean));
}

static void leave_folder(struct extraction *extraction)
{
	if (extraction->entry.dir_fd >= 0)
		place_restore_time(extraction->entry.dir_fd, &extraction->folder_stat);
	fd_close(&extraction->entry.dir_fd);
	free(TAKE_PTR(extraction->folder));
}

static int enter_folder(struct extraction *extraction, struct span path, bool folders_only)
{
	struct entry *entry = &extraction->entry;
	struct place_rules rules = { folders_only, .mark_implied = !entry->order->is_whole };

	if (!folders_only && extraction->folder && span_is(path, extraction->folder))
		return 0;
	leave_folder(extraction);
	entry->dir_fd = place_open(entry->root_fd, path, &rules);
	entry->report->used.entries += rules.made;
	entry->report->needs_settling |= rules.mark_implied && rules.made > 0;
	if (entry->dir_fd < 0)
		return entry->dir_fd;
	extraction->folder = span_dup(path);
	return fstat(entry->dir_fd, &extraction->folder_stat) < 0 ? last_errno() : 0;
}

static int make_opaque(int dir_fd, const char *name)
{
	AUTO_CLOSE int fd = place_open_child(dir_fd, name);

	return fd < 0 ? fd : place_mark(fd, XATTR_OPAQUE);
}

/* A whiteout applies to lower layers only, wherever it stands among this one's entries. */
static int add_whiteout(struct extraction *extraction, struct span folder, const char *name)
{
	const struct entry *entry = &extraction->entry;
	const char *hidden = name + strlen(WHITEOUT);
	struct stat st;

	if (!path_is_plain(span_of(hidden)))
		return -EILSEQ;

	/* What is in the folder's place, if it is not a folder, already hides all of it. */
	int r = enter_folder(extraction, folder, true);
	if (r < 0)
		return r == -ENOTDIR ? 0 : r;
	if (strcmp(name, OPAQUE) == 0) {
		entry->report->needs_settling |= folder.len == 0;
		return place_mark(entry->dir_fd, XATTR_OPAQUE);
	}
	entry->report->needs_settling = true;
	if (fstatat(entry->dir_fd, hidden, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return place_make_whiteout(entry->dir_fd, hidden);
	return S_ISDIR(st.st_mode) ? make_opaque(entry->dir_fd, hidden) : 0;
}

static int add_entry(struct extraction *extraction, struct span folder)
{
	const struct entry *entry = &extraction->entry;
	int r = enter_folder(extraction, folder, false);

	if (r < 0 || (r = entry_create(entry)) != -EEXIST)
		return r;
	/* The later entry wins. What it replaces may have been a link on the way to this folder. */
	free(TAKE_PTR(extraction->folder));
	if ((r = tree_remove(entry->dir_fd, entry->name)) < 0 || (r = entry_create(entry)) < 0)
		return r;
	bool is_folder = !entry->link_path && archive_entry_filetype(entry->header) == AE_IFDIR;
	return is_folder && !entry->order->is_whole ? make_opaque(entry->dir_fd, entry->name) : 0;
}

static int fail_unreadable(const struct entry *entry)
{
	return error_set(&entry->report->err, -EBADMSG, "its tar data is truncated or corrupt (%s)",
	                 archive_error_string(entry->archive) ?: "no cause given");
}

static int explain(const struct entry *entry, int code, struct span path)
{
	static const struct {
		int code;
		const char *text;
	} faults[] = {
		{ -EXDEV, "has '..' in its name or in its hard link" },
		{ -EILSEQ, "is not a valid whiteout" },
		{ -ERANGE, "has sizes that contradict each other" },
		{ -ENOLINK, "is a hard link to something that is not a file of the image" },
		{ -ENOTDIR, "lies beneath something that is not a folder" },
		{ -ELOOP, "lies beneath a loop of symbolic links" },
		{ -ENAMETOOLONG, "has too long a name, or lies too deep" },
	};
	struct error *err = &entry->report->err;

	if (code == ENTRY_UNREADABLE)
		return fail_unreadable(entry);
	ARRAY_EACH(fault, faults) {
		if (fault->code == code)
			return error_set(err, -EINVAL, "its entry '%.*s' %s", SPAN_SHOWN(path),
			                 fault->text);
	}
	return error_sys(err, code, "cannot create its entry '%.*s'", SPAN_SHOWN(path));
}

static int place_entry(struct extraction *extraction)
{
	struct entry *entry = &extraction->entry;
	const char *link = archive_entry_hardlink(entry->header);
	AUTO_FREE char *path = clean_path(archive_entry_pathname(entry->header));
	AUTO_FREE char *link_path = link ? clean_path(link) : NULL;
	bool is_file = !link && archive_entry_filetype(entry->header) == AE_IFREG;

	if (!path || (link && !link_path))
		return -EXDEV;
	/* Readers of tar disagree on whether such an entry has a body. */
	if (!is_file && archive_entry_size(entry->header) != 0)
		return -ERANGE;
	/* The root stays root's, and open to all. */
	if (!*path)
		return archive_entry_filetype(entry->header) == AE_IFDIR ? 0 : -EISDIR;

	const char *name = path_name(path);
	const struct span folder = { path, strlen(path) - strlen(name) };
	if (!entry->order->is_whole && strncmp(name, WHITEOUT, strlen(WHITEOUT)) == 0)
		return add_whiteout(extraction, folder, name);
	entry->name = name;
	entry->link_path = link_path;

	int r = add_entry(extraction, folder);
	entry->name = entry->link_path = NULL;
	return r;
}

static int take_entry(struct extraction *extraction)
{
	const struct entry *entry = &extraction->entry;
	const struct unpack_amount *most = &entry->order->most;
	struct unpack_amount *used = &entry->report->used;
	/* Holes count, since a sandbox that writes to the file has it copied whole. */
	uint64_t size = (uint64_t)archive_entry_size(entry->header);

	if (size > most->bytes - used->bytes)
		return error_set(&entry->report->err, -EFBIG, "it is too large");
	used->bytes += size;
	if (++used->entries > most->entries)
		return error_set(&entry->report->err, -EMFILE, "it has too many files");

	int r = place_entry(extraction);
	return r < 0 ? explain(entry, r, span_of(archive_entry_pathname(entry->header))) : 0;
}

/*
 * In the C locale, libarchive warns of each name that is not ASCII, and hands over its bytes as
 * they are. In a UTF-8 locale it would normalise them. Any other warning is of damage.
 */
static bool header_is_sound(struct archive *archive, int status)
{
	return status == ARCHIVE_OK ||
	       (status == ARCHIVE_WARN &&
	        strstr(archive_error_string(archive) ?: "", "can't be converted"));
}

static int take_entries(struct extraction *extraction, int in_fd)
{
	struct entry *entry = &extraction->entry;
	struct archive *archive = entry->archive;
	int status, r = 0;

	archive_read_support_format_tar(archive);
	archive_read_support_format_empty(archive);
	if (archive_read_open_fd(archive, in_fd, CHUNK) != ARCHIVE_OK)
		return error_set(&entry->report->err, -EBADMSG, "it is not a tar archive");
	while (r == 0 &&
	       (status = archive_read_next_header(archive, &entry->header)) != ARCHIVE_EOF)
		r = header_is_sound(archive, status) ? take_entry(extraction)
		                                     : fail_unreadable(entry);
	/* A layer has a digest to vouch for its end. */
	if (r == 0 && entry->order->is_whole &&
	    archive_filter_bytes(archive, 0) - archive_read_header_position(archive) < TAR_BLOCK)
		return error_set(&entry->report->err, -EBADMSG,
		                 "its tar data is truncated (the mark of its end is missing)");
	return r;
}

int extract_archive(int in_fd, int root_fd, const struct unpack_order *order,
                    struct unpack_report *report)
{
	struct extraction extraction = { .entry = { archive_read_new(), NULL, order, report,
		                                    root_fd, -1 } };
	int r = take_entries(&extraction, in_fd);
	char padding[16 * KIB];

	leave_folder(&extraction);
	archive_read_free(extraction.entry.archive);
	while (r == 0 && read(in_fd, padding, sizeof(padding)) > 0)
		continue;
	return r;
}
