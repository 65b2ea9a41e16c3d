#include "importer/unpack/entry.h"

#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "confine/ids.h"
#include "importer/unpack/place.h"

#define NOBODY 65534
/* Larger files start on their way to the disk at once, so that the final sync has less to do. */
#define EARLY_WRITE_BYTES (256 * (int64_t)KIB)

struct attributes {
	uid_t uid;
	gid_t gid;
	mode_t mode;
	struct timespec times[2];
};

static struct attributes attributes_of(const struct entry *entry)
{
	struct archive_entry *header = entry->header;
	uint64_t uid = (uint64_t)archive_entry_uid(header),
		 gid = (uint64_t)archive_entry_gid(header);
	struct timespec time = { archive_entry_mtime(header), archive_entry_mtime_nsec(header) };
	mode_t mode = archive_entry_perm(header) & 07777;

	if (!entry->order->has_range) {
		/* The one user stands in for root, whom no mode shuts out. */
		bool is_folder = archive_entry_filetype(header) == AE_IFDIR;

		mode |= is_folder ? S_IRWXU : S_IRUSR | (mode & 0111 ? S_IXUSR : 0);
		uid = gid = 0;
	} else if (uid >= IDS_PER_RANGE || gid >= IDS_PER_RANGE) {
		entry->report->owners++;
		mode &= ~(mode_t)(S_ISUID | S_ISGID);
		uid = uid < IDS_PER_RANGE ? uid : NOBODY;
		gid = gid < IDS_PER_RANGE ? gid : NOBODY;
	}
	return (struct attributes){ (uid_t)uid, (gid_t)gid, mode, { time, time } };
}

/* Overlayfs would take its own for orders, such as to show another folder in this one's place. */
static bool xattr_is_kept(struct span name)
{
	return span_is(name, "security.capability") ||
	       (!span_take_prefix(&name, XATTR_OVERLAY) && span_take_prefix(&name, "user."));
}

/* In this order, since a change of owner clears setuid bits and capabilities. */
static int apply_attributes(const struct entry *entry, int fd)
{
	const struct attributes wanted = attributes_of(entry);
	const void *value;
	const char *name;
	size_t len;

	if (fchown(fd, wanted.uid, wanted.gid) < 0 || fchmod(fd, wanted.mode) < 0)
		return last_errno();
	archive_entry_xattr_reset(entry->header);
	while (archive_entry_xattr_next(entry->header, &name, &value, &len) == ARCHIVE_OK)
		if (xattr_is_kept(span_of(name)) && fsetxattr(fd, name, value, len, 0) < 0)
			entry->report->attributes++;
	return sys_result(futimens(fd, wanted.times));
}

static int apply_attributes_by_name(const struct entry *entry, bool has_mode)
{
	const struct attributes wanted = attributes_of(entry);

	if (fchownat(entry->dir_fd, entry->name, wanted.uid, wanted.gid, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (has_mode && fchmodat(entry->dir_fd, entry->name, wanted.mode, 0) < 0))
		return last_errno();
	return sys_result(utimensat(entry->dir_fd, entry->name, wanted.times, AT_SYMLINK_NOFOLLOW));
}

static int write_contents(const struct entry *entry, int fd)
{
	int64_t size = archive_entry_size(entry->header), offset, end = 0;
	const void *data;
	size_t len;
	int status;

	while ((status = archive_read_data_block(entry->archive, &data, &len, &offset)) ==
	       ARCHIVE_OK) {
		if (offset < end || offset > size || len > (uint64_t)(size - offset))
			return -ERANGE;
		if (offset > end && lseek(fd, offset, SEEK_SET) < 0)
			return last_errno();

		int r = fd_write_all(fd, (struct span){ data, len });
		if (r < 0)
			return r;
		end = offset + (int64_t)len;
	}
	if (status != ARCHIVE_EOF)
		return ENTRY_UNREADABLE;
	if (size >= EARLY_WRITE_BYTES)
		sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	return end < size ? sys_result(ftruncate(fd, size)) : 0;
}

static int create_file(const struct entry *entry)
{
	AUTO_CLOSE int fd = fd_open(entry->dir_fd, entry->name, O_WRONLY | O_CREAT | O_EXCL, 0600);
	int r = fd < 0 ? fd : write_contents(entry, fd);

	return r < 0 ? r : apply_attributes(entry, fd);
}

static int create_folder(const struct entry *entry)
{
	int r = sys_result(mkdirat(entry->dir_fd, entry->name, 0700));

	if (r < 0 && r != -EEXIST)
		return r;

	AUTO_CLOSE int fd = place_open_child(entry->dir_fd, entry->name);
	if (fd < 0)
		return r < 0 ? r : fd;
	if (r == -EEXIST)
		fremovexattr(fd, XATTR_IMPLIED);
	return apply_attributes(entry, fd);
}

static int create_hard_link(const struct entry *entry)
{
	const char *name = path_name(entry->link_path);
	const struct span folder = { entry->link_path, strlen(entry->link_path) - strlen(name) };
	AUTO_CLOSE int fd =
		place_open(entry->root_fd, folder, &(struct place_rules){ .only_existing = true });
	struct stat st, present;
	int r = fd < 0 ? fd : sys_result(fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW));

	if (r == -ENOENT && !entry->order->is_whole) {
		AUTO_FREE char *note = xformat(LOWER_LINK_PREFIX "%s", entry->link_path);

		entry->report->needs_settling = true;
		return sys_result(symlinkat(note, entry->dir_fd, entry->name));
	}
	if (r < 0 || place_is_whiteout(&st) || S_ISDIR(st.st_mode))
		return -ENOLINK;
	/* GNU tar lists a file that it was given twice as a link to itself. */
	if (fstatat(entry->dir_fd, entry->name, &present, AT_SYMLINK_NOFOLLOW) == 0 &&
	    present.st_ino == st.st_ino)
		return 0;
	return sys_result(linkat(fd, name, entry->dir_fd, entry->name, 0));
}

int entry_create(const struct entry *entry)
{
	struct span target = span_of(archive_entry_symlink(entry->header));
	int r;

	if (entry->link_path)
		return create_hard_link(entry);
	switch (archive_entry_filetype(entry->header)) {
	case AE_IFREG:
		return create_file(entry);
	case AE_IFDIR:
		return create_folder(entry);
	case AE_IFLNK:
		if (span_take_prefix(&target, LOWER_LINK_PREFIX))
			return -EINVAL;
		r = sys_result(symlinkat(target.data ?: "", entry->dir_fd, entry->name));
		return r < 0 ? r : apply_attributes_by_name(entry, false);
	case AE_IFIFO:
		r = sys_result(mkfifoat(entry->dir_fd, entry->name, 0600));
		return r < 0 ? r : apply_attributes_by_name(entry, true);
	default: /* devices are left out */
		return 0;
	}
}
