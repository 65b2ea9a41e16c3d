#include "base/tree_copy.h"

#include <inttypes.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/tree.h"

#define DEPTH_MAX 512
#define ENTRY_BYTES 512
#define PIECE_BYTES (16 * MIB)
#define SPARE_BYTES (256 * MIB)
/* Beside the copy, for a while: each file that has several names, under its source's inode. */
#define LINKS ".links"

struct copy {
	int to_fd, links_fd;
	const char *links;
	dev_t device; /* of the source */
	bool takes_over;
	uint64_t left_bytes, unchecked_bytes;
	char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
};

static int spend(struct copy *copy, uint64_t bytes)
{
	struct statfs fs;

	if (bytes > copy->left_bytes)
		return -EFBIG;
	copy->left_bytes -= bytes;
	/* A small entry may still take a block. */
	copy->unchecked_bytes += MAX(bytes, 4 * KIB);
	if (copy->unchecked_bytes < PIECE_BYTES)
		return 0;
	copy->unchecked_bytes = 0;
	if (fstatfs(copy->to_fd, &fs) < 0)
		return last_errno();
	uint64_t block = (uint64_t)fs.f_bsize, spare = MIN(SPARE_BYTES, fs.f_blocks * block / 20);
	return fs.f_bavail * block < spare + bytes ? -ENOSPC : 0;
}

static int copy_attributes(struct copy *copy, int from, int to)
{
	ssize_t size = flistxattr(from, copy->names, sizeof(copy->names));
	struct span rest = { copy->names, (size_t)MAX(size, 0) }, name;
	int r = size < 0 && errno != ENOTSUP ? last_errno() : 0;

	while (r == 0 && span_take_until(&rest, '\0', &name)) {
		/* A security module's labels are the host's to give. */
		if (span_is(span_head(name, strlen("security.")), "security.") &&
		    !span_is(name, "security.capability"))
			continue;
		size = fgetxattr(from, name.data, copy->value, sizeof(copy->value));
		r = size < 0 ? last_errno() : spend(copy, (uint64_t)size);
		if (r == 0)
			r = sys_result(fsetxattr(to, name.data, copy->value, (size_t)size, 0));
	}
	return r;
}

/* Last, since a write or a new owner takes setuid bits and capabilities away. */
static int copy_status(struct copy *copy, int from, int to, const struct stat *st)
{
	if ((!copy->takes_over && fchown(to, st->st_uid, st->st_gid) < 0) ||
	    fchmod(to, st->st_mode & ALLPERMS) < 0)
		return last_errno();
	int r = copy->takes_over ? 0 : copy_attributes(copy, from, to);
	return r < 0 ? r
	             : sys_result(futimens(to, (struct timespec[]){ st->st_atim, st->st_mtim }));
}

static int copy_piece(int from, int to, off_t *at, size_t len)
{
	int r = sys_result(copy_file_range(from, at, to, &(off_t){ *at }, len, 0));

	/* That works only within one kind of file system, and not in gVisor. */
	if (r != -EXDEV && r != -ENOSYS)
		return r;
	return lseek(to, *at, SEEK_SET) < 0 ? last_errno()
	                                    : sys_result(sendfile(to, from, at, len));
}

static int copy_extent(struct copy *copy, int from, int to, off_t start, off_t end)
{
	for (off_t at = start; at < end;) {
		size_t len = MIN((size_t)(end - at), PIECE_BYTES);
		int r = spend(copy, len);

		if (r < 0 || (r = copy_piece(from, to, &at, len)) <= 0)
			return r;
	}
	return 0;
}

static int copy_contents(struct copy *copy, int from, int to, off_t size)
{
	int r = 0;

	for (off_t start, end = 0; r == 0 && end < size;) {
		if ((start = lseek(from, end, SEEK_DATA)) < 0 && errno == ENXIO)
			break;
		if (start < 0 || (end = lseek(from, start, SEEK_HOLE)) < 0)
			return last_errno();
		r = copy_extent(copy, from, to, start, end);
	}
	return r < 0 ? r : sys_result(ftruncate(to, size));
}

static int copy_file(struct copy *copy, int from_dir, int to_dir, const char *name)
{
	AUTO_CLOSE int from = fd_open(from_dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
	AUTO_CLOSE int to = fd_open(to_dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
	int r = from < 0 || to < 0 ? MIN(from, to) : 0;
	struct stat st;

	if (r < 0 || fstat(from, &st) < 0)
		return r ?: last_errno();
	if (!S_ISREG(st.st_mode))
		return -ESTALE;
	r = copy_contents(copy, from, to, st.st_size);
	return r < 0 ? r : copy_status(copy, from, to, &st);
}

/* A link, a FIFO, a socket, or an overlay's whiteout. */
static int copy_special(const struct copy *copy, int from_dir, int to_dir, const char *name,
                        const struct stat *st)
{
	char target[PATH_MAX] = "";

	if (S_ISLNK(st->st_mode) ? readlinkat(from_dir, name, target, sizeof(target) - 1) < 0 ||
	                                   symlinkat(target, to_dir, name) < 0
	                         : mknodat(to_dir, name, st->st_mode, st->st_rdev) < 0 ||
	                                   fchmodat(to_dir, name, st->st_mode & ALLPERMS, 0) < 0)
		return last_errno();
	if (!copy->takes_over &&
	    fchownat(to_dir, name, st->st_uid, st->st_gid, AT_SYMLINK_NOFOLLOW) < 0)
		return last_errno();
	return sys_result(utimensat(to_dir, name, (struct timespec[]){ st->st_atim, st->st_mtim },
	                            AT_SYMLINK_NOFOLLOW));
}

static int copy_leaf(struct copy *copy, int from_dir, int to_dir, const char *name,
                     const struct stat *st)
{
	/* Whiteouts share an inode by the thousand, and nobody can tell. */
	bool is_shared = st->st_nlink > 1 && !S_ISCHR(st->st_mode);
	char inode[24];

	snprintf(inode, sizeof(inode), "%" PRIu64, (uint64_t)st->st_ino);
	if (is_shared && copy->links_fd < 0) {
		mkdirat(copy->to_fd, copy->links, 0700);
		if ((copy->links_fd = fd_open(copy->to_fd, copy->links, O_PATH | O_DIRECTORY, 0)) <
		    0)
			return copy->links_fd;
	}
	/* A file's last name may be one more than the file system allows, while ours is there. */
	if (is_shared && (linkat(copy->links_fd, inode, to_dir, name, 0) == 0 ||
	                  (errno == EMLINK && renameat(copy->links_fd, inode, to_dir, name) == 0)))
		return 0;

	int r = S_ISREG(st->st_mode) ? copy_file(copy, from_dir, to_dir, name)
	                             : copy_special(copy, from_dir, to_dir, name, st);
	return r < 0 || !is_shared ? r : sys_result(linkat(to_dir, name, copy->links_fd, inode, 0));
}

static int copy_entry(struct copy *copy, int from_dir, int to_dir, const char *name, int depth)
{
	int r = depth == DEPTH_MAX ? -ELOOP : spend(copy, ENTRY_BYTES);
	struct stat st;

	if (r < 0 || fstatat(from_dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return r ?: last_errno();
	if (copy->takes_over && !S_ISLNK(st.st_mode) &&
	    faccessat(from_dir, name, S_ISDIR(st.st_mode) ? R_OK | X_OK : R_OK, 0) < 0)
		return 0;
	if (!S_ISDIR(st.st_mode))
		return copy_leaf(copy, from_dir, to_dir, name, &st);
	if (st.st_dev != copy->device)
		return -EBUSY;

	AUTO_DIR DIR *from = dir_open(from_dir, name);
	if (!from || mkdirat(to_dir, name, 0700) < 0)
		return last_errno();
	AUTO_CLOSE int to = fd_open(to_dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	r = MIN(to, 0);
	for (struct dirent *entry; r == 0 && (errno = 0, entry = dir_next(from));)
		r = copy_entry(copy, dirfd(from), to, entry->d_name, depth + 1);
	if (r == 0 && errno)
		return last_errno();
	return r < 0 ? r : copy_status(copy, dirfd(from), to, &st);
}

static int copy_tree(int from_fd, const char *name, int to_fd, uint64_t most_bytes, bool takes_over)
{
	AUTO_FREE struct copy *copy = NEW(struct copy);
	struct stat top;

	if (fstat(from_fd, &top) < 0)
		return last_errno();
	copy->device = top.st_dev;
	copy->takes_over = takes_over;
	copy->links = strcmp(name, LINKS) == 0 ? LINKS "-too" : LINKS;
	copy->to_fd = to_fd;
	copy->links_fd = -1;
	copy->left_bytes = most_bytes;
	copy->unchecked_bytes = PIECE_BYTES;

	int r = copy_entry(copy, from_fd, to_fd, name, 0);
	fd_close(&copy->links_fd);
	return r < 0 ? r : tree_remove(to_fd, copy->links);
}

int tree_copy(int from_fd, const char *name, int to_fd, uint64_t most_bytes)
{
	return copy_tree(from_fd, name, to_fd, most_bytes, false);
}

int tree_copy_as_own(int from_fd, const char *name, int to_fd)
{
	return copy_tree(from_fd, name, to_fd, UINT64_MAX, true);
}

int tree_copy_contents(int from_fd, int to_fd, uint64_t *left_bytes)
{
	AUTO_FREE struct copy *copy = NEW(struct copy);
	struct stat st;

	if (fstat(from_fd, &st) < 0)
		return last_errno();
	if (!S_ISREG(st.st_mode))
		return -ESTALE;
	copy->to_fd = to_fd;
	copy->left_bytes = *left_bytes;
	copy->unchecked_bytes = PIECE_BYTES;

	int r = copy_contents(copy, from_fd, to_fd, st.st_size);
	*left_bytes = copy->left_bytes;
	return r;
}
