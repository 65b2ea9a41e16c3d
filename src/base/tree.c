#include "base/tree.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

#define REMOVE_DEPTH_MAX 32
#define MEASURE_DEPTH_MAX 512
#define ENDLESS (UINT64_MAX / 2)

/* Folders past the depth limit are moved up to `top_fd`, for a later round. */
static int remove_entries(int top_fd, DIR *dir, int depth)
{
	int fd = dirfd(dir), r = 0;

	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		const char *name = entry->d_name;

		if (entry->d_type != DT_DIR && unlinkat(fd, name, 0) == 0)
			continue;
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

static uint64_t measure(int dir_fd, const char *name, int depth)
{
	struct stat st;

	if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	uint64_t bytes = (uint64_t)st.st_blocks * 512;
	if (!S_ISDIR(st.st_mode))
		return MAX(bytes / MAX(st.st_nlink, 1), 512);
	if (depth == MEASURE_DEPTH_MAX)
		return ENDLESS;

	AUTO_DIR DIR *dir = dir_open(dir_fd, name);
	for (struct dirent *entry; bytes < ENDLESS && (entry = dir_next(dir));)
		bytes += measure(dirfd(dir), entry->d_name, depth + 1);
	return MIN(bytes, ENDLESS);
}

uint64_t tree_measure(int dir_fd, const char *name)
{
	return measure(dir_fd, name, 0);
}
