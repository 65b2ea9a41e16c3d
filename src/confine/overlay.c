#include "confine/overlay.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "confine/mount_calls.h"

int overlay_create(const char *lower, const char *layer, unsigned attributes)
{
	char upper[128], work[128];
	struct stat st;

	snprintf(upper, sizeof(upper), "%s/upper", layer);
	snprintf(work, sizeof(work), "%s/work", layer);
	/* The overlay's top folder has the mode of the upper one. */
	if (stat(lower, &st) < 0 || (mkdir(upper, st.st_mode & 0777) < 0 && errno != EEXIST) ||
	    mkdir(work, 0700) < 0)
		return last_errno();
	/* Without `volatile`, unmounting would sync the host's whole file system. */
	return mount_create("overlay",
	                    (struct mount_option[]){ { "lowerdir", lower },
	                                             { "upperdir", upper },
	                                             { "workdir", work },
	                                             { "userxattr", NULL },
	                                             { "volatile", NULL },
	                                             { 0 } },
	                    attributes);
}

int overlay_from_stage(int root_fd, const char *stage)
{
	AUTO_CLOSE int stage_fd = path_open_folder(root_fd, span_of(stage), NULL);
	int r = stage_fd < 0 ? stage_fd : SYS(fchdir, stage_fd);

	if (r < 0)
		return r;
	/* It takes private copies of both mounts, so the guest need never be able to reach these.
	 */
	int fd = overlay_create("lower", "layer", MOUNT_INERT);
	SYS(umount2, "lower", UMOUNT_DETACH);
	SYS(umount2, "layer", UMOUNT_DETACH);
	return fd;
}

static int make_folder(int dir_fd, const char *name)
{
	return mkdirat(dir_fd, name, 0755) < 0 ? last_errno() : fd_open(dir_fd, name, O_PATH, 0);
}

/*
 * fsconfig() takes 255 bytes for an option, and mount() a page for all of them. So each folder is
 * named by its descriptor, which also spares a mount for each, and the right to walk there.
 */
int overlay_stack(int stage_fd, const struct view *view, const int *trees, bool writable)
{
	AUTO_CLOSE int top_fd = fd_open(stage_fd, STACK_TOP, O_PATH, 0);
	AUTO_CLOSE int point_fd = make_folder(stage_fd, STACK_ROOT);
	AUTO_CLOSE int upper_fd = make_folder(stage_fd, STACK_LAYER "/upper");
	AUTO_CLOSE int work_fd = make_folder(stage_fd, STACK_LAYER "/work");
	int r = MIN(MIN(top_fd, point_fd), MIN(upper_fd, work_fd));
	char options[4000], point[16];
	size_t len = (size_t)snprintf(options, sizeof(options), "userxattr,lowerdir=%d", top_fd);

	for (size_t i = 0; r >= 0 && i < view->count; i++) {
		if (len > sizeof(options) - 64)
			return -E2BIG;
		if (view->entries[i].kind == VIEW_LAYER)
			len += (size_t)snprintf(options + len, 16, ":%d", trees[i]);
	}
	/* With no upper half it takes two layers, and there may be only the top. */
	snprintf(options + len, sizeof(options) - len,
	         writable ? ",volatile,upperdir=%d,workdir=%d" : ":%d", upper_fd, work_fd);
	snprintf(point, sizeof(point), "%d", point_fd);
	if (r >= 0)
		r = SYS(chdir, "/proc/self/fd");
	return r < 0 ? r
	             : SYS(mount, "overlay", point, "overlay",
	                   MS_NODEV | (writable ? MS_NOSUID : MS_RDONLY), options);
}

static int move_aside(int dir_fd, const char *name)
{
	char unique[9];

	text_random(unique, sizeof(unique), ALPHABET_ID);
	AUTO_FREE char *aside = xformat("%.200s.moved-%s", name, unique);
	return sys_result(renameat(dir_fd, name, dir_fd, aside));
}

int overlay_make_way(int upper_fd, const char *path, mode_t type)
{
	AUTO_CLOSE int fd = sys_result(fcntl(upper_fd, F_DUPFD_CLOEXEC, 0));
	struct span rest = span_of(path + 1), part;
	struct stat st;

	while (fd >= 0 && span_take_item(&rest, '/', &part)) {
		AUTO_FREE char *name = span_dup(part);
		bool wants_folder = rest.len > 0 || S_ISDIR(type);

		/* A character device is a whiteout, and stands for nothing. */
		if (fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || S_ISCHR(st.st_mode))
			return 0;
		if (S_ISLNK(st.st_mode) || S_ISDIR(st.st_mode) != wants_folder)
			return move_aside(fd, name);
		close(TAKE(fd, fd_open(fd, name, O_PATH | O_NOFOLLOW, 0)));
	}
	return MIN(fd, 0);
}
