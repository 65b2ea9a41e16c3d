#include "agent/relocate.h"

#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "agent/files.h"
#include "base/fd.h"
#include "base/filesystem.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/tree_copy.h"

#define DRAFT_PREFIX ".hutch-move-"

static int copy_through(const struct place *from, const struct place *to, const char *draft)
{
	AUTO_CLOSE int draft_fd =
		fd_open(to->dir_fd, draft, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	struct stat st;

	if (draft_fd < 0 || fstat(draft_fd, &st) < 0)
		return draft_fd < 0 ? draft_fd : last_errno();
	/* In a folder that a user has swapped for ours, links could be planted under the copier. */
	if ((geteuid() == 0 && st.st_uid != 0) || st.st_mode & (S_IWGRP | S_IWOTH))
		return -ESTALE;

	int r = tree_copy(from->dir_fd, from->name, draft_fd, UNLIMITED);
	if (r < 0)
		return r == -ENOTSUP ? FILE_NO_METADATA : r == -ELOOP ? FILE_TOO_DEEP : r;
	if (renameat(draft_fd, from->name, to->dir_fd, to->name) < 0)
		return errno == EEXIST ? -ENOTEMPTY : last_errno();
	return 0;
}

/* gVisor's statvfs() does not tell, and access() may find the permissions wanting first. */
static bool is_read_only(int dir_fd)
{
	struct statvfs fs;

	return (fstatvfs(dir_fd, &fs) == 0 && fs.f_flag & ST_RDONLY) ||
	       (faccessat(dir_fd, ".", W_OK, 0) < 0 && errno == EROFS);
}

int relocate(const struct place *from, const struct place *to)
{
	char draft[sizeof(DRAFT_PREFIX) + 16] = DRAFT_PREFIX;

	if (is_read_only(from->dir_fd) || filesystem_is_virtual(from->dir_fd))
		return -EROFS;
	text_random(draft + strlen(draft), sizeof(draft) - strlen(draft), ALPHABET_ID);
	if (mkdirat(to->dir_fd, draft, 0700) < 0)
		return last_errno();

	int r = copy_through(from, to, draft);
	tree_remove(to->dir_fd, draft);
	return r < 0 ? r : tree_remove(from->dir_fd, from->name);
}
