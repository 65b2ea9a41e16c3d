#include "agent/relocate.h"

#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "agent/files.h"
#include "base/fd.h"
#include "base/filesystem.h"
#include "base/linux.h"
#include "base/text.h"
#include "base/tree.h"

#define DEPTH_MAX 128
#define DRAFT_PREFIX ".hutch-move-"

struct named {
	int dir_fd;
	const char *name;
};

static int copy(struct named from, struct named to, dev_t device, int depth);

static int copy_attributes(int from_fd, int to_fd, const struct stat *st)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	ssize_t len = flistxattr(from_fd, names, sizeof(names));
	struct span list = { names, (size_t)MAX(len, 0) }, name;

	if (fchown(to_fd, st->st_uid, st->st_gid) < 0)
		return last_errno();
	while (span_take_until(&list, '\0', &name)) {
		if (!span_is(span_head(name, 5), "user."))
			continue;
		len = fgetxattr(from_fd, name.data, value, sizeof(value));
		if (len < 0 || fsetxattr(to_fd, name.data, value, (size_t)len, 0) < 0)
			return errno == ENOTSUP ? FILE_NO_METADATA : last_errno();
	}
	return sys_result(fchmod(to_fd, st->st_mode & ALLPERMS));
}

static int copy_file(struct named from, struct named to)
{
	struct stat st;
	AUTO_CLOSE int from_fd =
		files_open_regular(from.dir_fd, from.name, O_RDONLY | O_NOFOLLOW, &st);

	if (from_fd < 0)
		return from_fd;
	AUTO_CLOSE int to_fd = fd_open(to.dir_fd, to.name, O_WRONLY | O_CREAT | O_EXCL, 0600);
	if (to_fd < 0)
		return to_fd;
	for (ssize_t len; (len = sendfile(to_fd, from_fd, NULL, GIB)) != 0;)
		if (len < 0)
			return last_errno();
	return copy_attributes(from_fd, to_fd, &st);
}

static int copy_folder(struct named from, struct named to, const struct stat *st, int depth)
{
	if (depth == DEPTH_MAX)
		return FILE_TOO_DEEP;

	AUTO_DIR DIR *dir = dir_open(from.dir_fd, from.name);
	if (!dir || mkdirat(to.dir_fd, to.name, 0700) < 0)
		return last_errno();

	AUTO_CLOSE int to_fd = fd_open(to.dir_fd, to.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	int r = MIN(to_fd, 0);
	for (struct dirent *entry; r == 0 && (errno = 0, entry = dir_next(dir));)
		r = copy((struct named){ dirfd(dir), entry->d_name },
		         (struct named){ to_fd, entry->d_name }, st->st_dev, depth + 1);
	return r < 0 ? r : errno ? last_errno() : copy_attributes(dirfd(dir), to_fd, st);
}

static int copy_other(struct named from, struct named to, const struct stat *st)
{
	static char text[PATH_MAX + 1];
	ssize_t len = S_ISLNK(st->st_mode) ? readlinkat(from.dir_fd, from.name, text, PATH_MAX) : 0;

	if (len < 0)
		return last_errno();
	text[len] = '\0';
	umask(0);
	if ((S_ISLNK(st->st_mode) ? symlinkat(text, to.dir_fd, to.name)
	                          : mknodat(to.dir_fd, to.name, st->st_mode, st->st_rdev)) < 0)
		return last_errno();
	return sys_result(
		fchownat(to.dir_fd, to.name, st->st_uid, st->st_gid, AT_SYMLINK_NOFOLLOW));
}

static int copy(struct named from, struct named to, dev_t device, int depth)
{
	struct stat st;

	if (fstatat(from.dir_fd, from.name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return last_errno();
	if (S_ISDIR(st.st_mode) && st.st_dev != device)
		return -EBUSY;

	int r = S_ISDIR(st.st_mode)   ? copy_folder(from, to, &st, depth)
	        : S_ISREG(st.st_mode) ? copy_file(from, to)
	                              : copy_other(from, to, &st);
	return r < 0 ? r
	             : sys_result(utimensat(to.dir_fd, to.name,
	                                    (struct timespec[]){ st.st_atim, st.st_mtim },
	                                    AT_SYMLINK_NOFOLLOW));
}

int relocate(const struct place *from, const struct place *to)
{
	char draft[sizeof(DRAFT_PREFIX) + 16] = DRAFT_PREFIX;
	struct statvfs fs;
	struct stat parent;

	if (fstatvfs(from->dir_fd, &fs) < 0 || fstat(from->dir_fd, &parent) < 0)
		return last_errno();
	if (fs.f_flag & ST_RDONLY || filesystem_is_virtual(from->dir_fd))
		return -EROFS;
	text_random(draft + strlen(draft), sizeof(draft) - strlen(draft), ALPHABET_ID);

	int r = copy((struct named){ from->dir_fd, from->name },
	             (struct named){ to->dir_fd, draft }, parent.st_dev, 0);
	if (r == 0)
		r = sys_result(renameat(to->dir_fd, draft, to->dir_fd, to->name));
	if (r < 0) {
		tree_remove(to->dir_fd, draft);
		return r;
	}
	return tree_remove(from->dir_fd, from->name);
}
