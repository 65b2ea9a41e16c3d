#include "kernel/unpack.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "kernel/formats.h"

#define PIECE_BYTES (256 * KIB)
#define PACKAGE_CONTENTS_MAX (4 * GIB)

static void archive_done(struct archive **archive)
{
	archive_read_free(*archive);
}
#define AUTO_ARCHIVE CLEANUP(archive_done)

static struct archive *archive_new(int (*support_format)(struct archive *archive))
{
	struct archive *archive = archive_read_new();

	if (!archive)
		abort();
	archive_read_support_filter_gzip(archive);
	archive_read_support_filter_bzip2(archive);
	archive_read_support_filter_lz4(archive);
	archive_read_support_filter_lzma(archive);
	archive_read_support_filter_xz(archive);
	archive_read_support_filter_zstd(archive);
	support_format(archive);
	return archive;
}

static int explain(struct archive *archive, const char *what, struct error *err)
{
	return error_set(err, -EINVAL, "cannot unpack %s: %s", what,
	                 archive_error_string(archive) ?: "it is damaged");
}

static int read_member(struct archive *archive, const char *what, struct buf *out,
                       struct error *err)
{
	la_ssize_t len;

	while ((len = archive_read_data(archive, buf_reserve(out, PIECE_BYTES), PIECE_BYTES)) > 0) {
		buf_commit(out, (size_t)len);
		if (buf_len(out) > KERNEL_FILE_MAX)
			return error_set(err, -EFBIG, "%s holds a file of more than 2G", what);
	}
	return len < 0 ? explain(archive, what, err) : 0;
}

static int open_bytes(struct archive *archive, struct span bytes)
{
	return archive_read_open_memory(archive, bytes.data, bytes.len);
}

int unpack_bytes(struct span packed, const char *what, struct buf *out, struct error *err)
{
	AUTO_ARCHIVE struct archive *archive = archive_new(archive_read_support_format_raw);
	struct archive_entry *entry;

	if (open_bytes(archive, packed) != ARCHIVE_OK ||
	    archive_read_next_header(archive, &entry) != ARCHIVE_OK)
		return explain(archive, what, err);
	return read_member(archive, what, out, err);
}

/* Only the last part of a member's path is used, so none can lead out of the folder. */
static const char *kept_name(struct archive_entry *entry)
{
	const char *path = archive_entry_pathname(entry) ?: "", *name = path_name(path);
	AUTO_FREE char *module = module_name_of(span_of(name));

	if (archive_entry_filetype(entry) != AE_IFREG)
		return NULL;
	if (strncmp(name, "vmlinuz", strlen("vmlinuz")) == 0)
		return "vmlinuz";
	return module || strcmp(name, "modules.builtin") == 0 ? name : NULL;
}

static int unpack_contents(struct span tar, const char *package, int folder_fd, struct error *err)
{
	AUTO_ARCHIVE struct archive *archive = archive_new(archive_read_support_format_tar);
	struct archive_entry *entry;
	int status = open_bytes(archive, tar);
	uint64_t total = 0;

	while (status == ARCHIVE_OK &&
	       (status = archive_read_next_header(archive, &entry)) == ARCHIVE_OK) {
		const char *name = kept_name(entry);
		AUTO_BUF struct buf contents = { 0 };

		if (!name)
			continue;
		if (read_member(archive, package, &contents, err) < 0)
			return err->code;
		if ((total += buf_len(&contents)) > PACKAGE_CONTENTS_MAX)
			return error_set(err, -EFBIG, "%s holds more than 4G", package);

		AUTO_CLOSE int fd = fd_open(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
		if (fd == -EEXIST)
			return error_set(err, fd, "%s has a second %s; give one kernel's packages",
			                 package, name);
		int r = fd < 0 ? fd : fd_write_all(fd, buf_span(&contents));
		if (r < 0)
			return error_sys(err, r, "cannot unpack %s", package);
	}
	return status == ARCHIVE_EOF ? 0 : explain(archive, package, err);
}

int unpack_package(const char *package, int folder_fd, struct error *err)
{
	AUTO_ARCHIVE struct archive *archive = archive_new(archive_read_support_format_ar);
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, package, O_RDONLY, 0);
	AUTO_BUF struct buf tar = { 0 };
	struct archive_entry *entry;

	if (fd < 0)
		return error_sys(err, fd, "cannot read %s", package);
	for (int status = archive_read_open_fd(archive, fd, PIECE_BYTES);
	     status == ARCHIVE_OK && archive_read_next_header(archive, &entry) == ARCHIVE_OK;) {
		struct span name = span_of(archive_entry_pathname(entry));

		if (span_take_prefix(&name, "data.tar"))
			return read_member(archive, package, &tar, err)
			               ?: unpack_contents(buf_span(&tar), package, folder_fd, err);
	}
	return error_set(err, -EINVAL,
	                 "%s is not a Debian package; for a kernel's own file, give "
	                 "--image",
	                 package);
}
