#include "base/tree.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

#define REMOVE_DEPTH_MAX 32
#define MEASURE_DEPTH_MAX 512
#define SYNC_SINGLY_MAX 64
#define ENDLESS (UINT64_MAX / 2)

/* A guest can leave folders that even their owner may not read or change. */
static bool unlock(int dir_fd, const char *name)
{
	struct stat st;

	return fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode) &&
	       (st.st_mode & S_IRWXU) != S_IRWXU &&
	       fchmodat(dir_fd, name, S_IRWXU, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Folders past the depth limit are moved up to `top_fd`, for a later round. */
static int remove_entries(int top_fd, DIR *dir, int depth)
{
	int fd = dirfd(dir), r = 0;

	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		const char *name = entry->d_name;

		if (entry->d_type != DT_DIR && unlinkat(fd, name, 0) == 0)
			continue;
		unlock(fd, name);
		if (depth == REMOVE_DEPTH_MAX) {
			char fresh[24];

			text_random(fresh, sizeof(fresh), ALPHABET_ID);
			r = renameat(fd, name, top_fd, fresh) < 0 ? last_errno() : 0;
			continue;
		}
		AUTO_DIR DIR *child = dir_open(fd, name);
		r = child ? remove_entries(top_fd, child, depth + 1) : last_errno();
		if (r == 0 && unlinkat(fd, name, AT_REMOVEDIR) < 0)
			r = last_errno();
	}
	return r;
}

int tree_remove(int dir_fd, const char *name)
{
	if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT)
		return 0;
	unlock(dir_fd, name);
	for (;;) {
		AUTO_DIR DIR *top = dir_open(dir_fd, name);
		int r = top ? remove_entries(dirfd(top), top, 0) : last_errno();

		if (r < 0)
			return r;
		if (unlinkat(dir_fd, name, AT_REMOVEDIR) == 0)
			return 0;
		if (errno != ENOTEMPTY)
			return last_errno();
	}
}

static uint64_t measure(int dir_fd, const char *name, const struct stat *st, int depth);

/* A guest may lock a folder at any time. One that does so again at once is hiding something. */
static uint64_t measure_entry(int dir_fd, const char *name, mode_t unlocked, int depth)
{
	struct stat st;
	int r = fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW);

	if (r < 0 && errno == EACCES && unlocked && fchmod(dir_fd, unlocked) == 0)
		r = fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW);
	if (r < 0)
		return errno == EACCES || errno == EPERM ? ENDLESS : 0;
	return measure(dir_fd, name, &st, depth);
}

static uint64_t measure(int dir_fd, const char *name, const struct stat *st, int depth)
{
	uint64_t bytes = (uint64_t)st->st_blocks * 512;
	mode_t mode = st->st_mode & ALLPERMS, unlocked = mode | S_IRUSR | S_IXUSR;
	struct stat now;

	if (!S_ISDIR(st->st_mode))
		return MAX(bytes / MAX(st->st_nlink, 1), 512);
	if (depth == MEASURE_DEPTH_MAX)
		return ENDLESS;

	AUTO_DIR DIR *dir = dir_open(dir_fd, name);
	bool denied = !dir && errno == EACCES;
	if (denied && fchmodat(dir_fd, name, unlocked, AT_SYMLINK_NOFOLLOW) == 0)
		dir = dir_open(dir_fd, name);
	if (!dir)
		return denied && errno != ENOENT ? ENDLESS : bytes;
	for (struct dirent *entry; bytes < ENDLESS && (entry = dir_next(dir));)
		bytes += measure_entry(dirfd(dir), entry->d_name, unlocked, depth + 1);
	if (mode != unlocked && fstat(dirfd(dir), &now) == 0 &&
	    (now.st_mode & ALLPERMS) == unlocked)
		fchmod(dirfd(dir), mode);
	return MIN(bytes, ENDLESS);
}

uint64_t tree_measure(int dir_fd, const char *name)
{
	return measure_entry(dir_fd, name, 0, 0);
}

/* Counts `*left` down, and gives -E2BIG if it runs out, which also bounds the depth. */
static int sync_singly(int dir_fd, const char *name, bool only_count, int *left)
{
	struct stat st;

	if (--*left < 0)
		return -E2BIG;
	if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return last_errno();
	if (!S_ISDIR(st.st_mode) && (only_count || !S_ISREG(st.st_mode)))
		return 0;

	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
	AUTO_DIR DIR *dir = fd >= 0 && S_ISDIR(st.st_mode) ? dir_open(fd, ".") : NULL;
	int r = fd < 0 ? fd : S_ISDIR(st.st_mode) && !dir ? last_errno() : 0;

	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));)
		r = sync_singly(fd, entry->d_name, only_count, left);
	return r == 0 && !only_count && fsync(fd) < 0 ? last_errno() : r;
}

int tree_sync(int fd)
{
	if (sync_singly(fd, ".", true, &(int){ SYNC_SINGLY_MAX }) == 0)
		return sync_singly(fd, ".", false, &(int){ SYNC_SINGLY_MAX });
	return syncfs(fd) < 0 ? last_errno() : 0;
}
