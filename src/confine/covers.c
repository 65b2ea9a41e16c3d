#include "confine/covers.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/path.h"
#include "confine/mount_calls.h"

static int open_entry(int root_fd, const char *path)
{
	const char *name = path_name(path);
	AUTO_CLOSE int parent_fd =
		path_open_folder(root_fd, (struct span){ path, (size_t)(name - path) }, NULL);

	return parent_fd < 0 ? parent_fd : fd_open(parent_fd, name, O_PATH | O_NOFOLLOW, 0);
}

static int copy_onto(int source_fd, int target_fd)
{
	AUTO_CLOSE int fd = mount_clone(source_fd, "", AT_EMPTY_PATH | AT_RECURSIVE);
	int r = fd < 0 ? fd : mount_restrict(fd, AT_RECURSIVE, MOUNT_ATTR_RDONLY, -1);

	return r < 0 ? r : mount_attach(fd, target_fd, "");
}

int cover_place(int root_fd, const char *path, const char *source)
{
	AUTO_CLOSE int target_fd = open_entry(root_fd, path);

	if (target_fd < 0 || strcmp(path, source) == 0)
		return target_fd < 0 ? target_fd : copy_onto(target_fd, target_fd);
	AUTO_CLOSE int source_fd = open_entry(root_fd, source);
	return source_fd < 0 ? -EIO : copy_onto(source_fd, target_fd);
}

int cover_check(int root_fd, const char *path, unsigned *type)
{
	AUTO_CLOSE int fd = open_entry(root_fd, path);
	struct statx stx;
	int r = fd < 0 ? fd : sys_result(statx(fd, "", AT_EMPTY_PATH, STATX_TYPE, &stx));

	if (r < 0)
		return r;
	*type = stx.stx_mode & S_IFMT;
	return !!(stx.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static int put_back_inside(int pidfd, const char *path, const char *source)
{
	int r = SYS(setns, pidfd, CLONE_NEWUSER | CLONE_NEWNS);
	AUTO_CLOSE int root_fd = r < 0 ? r : fd_open(AT_FDCWD, "/", O_PATH, 0);
	unsigned type;

	r = root_fd < 0 ? root_fd : cover_check(root_fd, path, &type);
	return r != 0 ? MIN(r, 0) : cover_place(root_fd, path, source);
}

/* Whoever made a user namespace has every right in it. The guest cannot see this process. */
int cover_put_back(int pidfd, const char *path, const char *source)
{
	pid_t pid = SYS(clone, SIGCHLD, NULL, NULL, NULL, NULL);
	int status;

	if (pid == 0)
		syscall(SYS_exit_group, -put_back_inside(pidfd, path, source));
	if (pid < 0)
		return pid;
	while (waitpid(pid, &status, 0) < 0)
		if (errno != EINTR)
			return last_errno();
	return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

/*
 * A mount on the folder itself would do, but then no file could be moved in or out of it. The
 * kernel also refuses if the folder is a mount point anywhere else in the namespace, so it is made
 * one at the spot, where what is mounted on it hides it as well.
 */
int cover_pin(int root_fd, const char *folder, int spot_fd)
{
	AUTO_CLOSE int fd = open_entry(root_fd, folder);
	AUTO_CLOSE int lid_fd = mount_clone(spot_fd, "", AT_EMPTY_PATH);
	AUTO_CLOSE int tree_fd = fd < 0 ? fd : mount_clone(fd, "", AT_EMPTY_PATH | AT_RECURSIVE);
	int r = tree_fd < 0 || lid_fd < 0 ? MIN(tree_fd, lid_fd)
	                                  : mount_attach(tree_fd, spot_fd, "");

	return r < 0 ? r : mount_attach(lid_fd, tree_fd, "");
}
