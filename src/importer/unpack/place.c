#include "importer/unpack/place.h"

#include <limits.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"

bool place_is_whiteout(const struct stat *st)
{
	return S_ISCHR(st->st_mode) && st->st_rdev == 0;
}

int place_make_whiteout(int dir_fd, const char *name)
{
	return sys_result(mknodat(dir_fd, name, S_IFCHR, 0));
}

int place_mark(int fd, const char *xattr)
{
	return sys_result(fsetxattr(fd, xattr, "y", 1, 0));
}

bool place_is_marked(int fd, const char *xattr)
{
	char value;

	return fgetxattr(fd, xattr, &value, 1) == 1 && value == 'y';
}

void place_restore_time(int fd, const struct stat *st)
{
	futimens(fd, (struct timespec[]){ st->st_mtim, st->st_mtim });
}

int place_open_child(int dir_fd, const char *name)
{
	return fd_open(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
}

char *place_read_link(int dir_fd, const char *name)
{
	char target[PATH_MAX];
	ssize_t len = readlinkat(dir_fd, name, target, sizeof(target));

	return len < 0 ? NULL : span_dup((struct span){ target, (size_t)len });
}

static int make_folder(int dir_fd, const char *name, bool over_whiteout, struct place_rules *rules)
{
	struct stat parent;

	if (fstat(dir_fd, &parent) < 0 || (over_whiteout && unlinkat(dir_fd, name, 0) < 0) ||
	    mkdirat(dir_fd, name, 0755) < 0)
		return last_errno();
	place_restore_time(dir_fd, &parent);
	rules->made++;

	AUTO_CLOSE int fd = place_open_child(dir_fd, name);
	int r = MIN(fd, 0);
	if (r == 0 && (over_whiteout || rules->mark_implied))
		r = place_mark(fd, over_whiteout ? XATTR_OPAQUE : XATTR_IMPLIED);
	return r < 0 ? r : TAKE_FD(fd);
}

/* Gives -EMLINK for a link that is to be followed. */
static int step_down(int dir_fd, const char *name, struct place_rules *rules)
{
	int fd = place_open_child(dir_fd, name);
	struct stat st;

	if (fd == -ENOENT && !rules->only_existing)
		return make_folder(dir_fd, name, false, rules);
	if (fd != -ENOTDIR && fd != -ELOOP)
		return fd;
	if (rules->folders_only || fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -ENOTDIR;
	if (place_is_whiteout(&st) && !rules->only_existing)
		return make_folder(dir_fd, name, true, rules);
	return S_ISLNK(st.st_mode) ? -EMLINK : -ENOTDIR;
}

int place_open(int root_fd, struct span path, struct place_rules *rules)
{
	AUTO_CLOSE int fd = place_open_child(root_fd, ".");
	AUTO_FREE char *spliced = NULL;
	int depth = 0, links = 0;
	struct span part;

	while (fd >= 0 && span_take_item(&path, '/', &part)) {
		bool is_up = span_is(part, "..");

		if (part.len == 0 || span_is(part, ".") || (is_up && depth == 0))
			continue;
		if (!is_up && depth == PLACE_DEPTH_MAX)
			return -ENAMETOOLONG;

		AUTO_FREE char *name = span_dup(part), *target = NULL;
		int next = step_down(fd, name, rules);
		if (next != -EMLINK) {
			depth += is_up ? -1 : 1;
		} else if (++links > PLACE_LINKS_MAX || !(target = place_read_link(fd, name))) {
			return -ELOOP;
		} else {
			char *rest = xformat("%s/%.*s", target, (int)path.len, path.data ?: "");

			free(spliced);
			path = span_of(spliced = rest);
			if (target[0] != '/')
				continue;
			next = place_open_child(root_fd, ".");
			depth = 0;
		}
		fd_close(&fd);
		fd = next;
	}
	return TAKE_FD(fd);
}
