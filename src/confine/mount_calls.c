#include "confine/mount_calls.h"

#include "base/fd.h"

int mount_create(const char *type, const struct mount_option *options, unsigned attributes)
{
	AUTO_CLOSE int fd = SYS(fsopen, type, FSOPEN_CLOEXEC);
	int r = MIN(fd, 0);

	for (; r == 0 && options->name; options++)
		r = SYS(fsconfig, fd, options->value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
		        options->name, options->value, 0);
	if (r == 0)
		r = SYS(fsconfig, fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
	return r < 0 ? r : SYS(fsmount, fd, FSMOUNT_CLOEXEC, attributes);
}

int mount_restrict(int fd, unsigned flags, uint64_t attributes, int mapping_fd)
{
	/* Private, so that no mount travels between sandbox and host, in either direction. */
	struct mount_attr attr = { .attr_set = attributes, .propagation = MS_PRIVATE };

	if (mapping_fd >= 0) {
		attr.attr_set |= MOUNT_ATTR_IDMAP;
		attr.userns_fd = (uint64_t)mapping_fd;
	}
	return SYS(mount_setattr, fd, "", AT_EMPTY_PATH | flags, &attr, sizeof(attr));
}

int mount_clone(int dir_fd, const char *path, unsigned flags)
{
	return SYS(open_tree, dir_fd, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | flags);
}

int mount_attach(int tree_fd, int dir_fd, const char *name)
{
	return SYS(move_mount, tree_fd, "", dir_fd, name,
	           MOVE_MOUNT_F_EMPTY_PATH | (*name ? 0 : MOVE_MOUNT_T_EMPTY_PATH));
}
