/*
 * The driver starts with every capability in the sandbox's user namespace. runsc's file server
 * keeps those over files, so it gets them only where the guest has some too. Otherwise the driver
 * moves into a namespace that knows one id, and runsc starts as an ordinary user there.
 */
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "confine/mount_calls.h"
#include "driver/runsc.h"
#include "link/orders.h"

#define SOURCES "/tmp/sources"
/* Whom runsc's kernel runs as, given the choice. */
#define NOBODY 65534

/* The guest has its own of these, and the pilot's /proc would show runsc's own processes. */
static int cover_system_folders(struct error *err)
{
	static const char *const paths[] = { DRIVER_ROOT "/proc", DRIVER_ROOT "/dev" };
	/* The pilot's new mounts still come here, but ours do not go there. */
	int r = SYS(mount, NULL, DRIVER_ROOT, NULL, MS_SLAVE | MS_REC, NULL);

	for (size_t i = 0; r == 0 && i < ARRAY_LEN(paths); i++)
		r = SYS(mount, "none", paths[i], "tmpfs", MS_NOSUID | MS_NODEV, "size=4k,mode=755");
	return r < 0 ? error_sys(err, r, "cannot hide the pilot's /proc and /dev from gVisor") : 0;
}

/*
 * runsc follows links to a mount's source, each time that it starts. By the second time a guest may
 * have put one in the way, so each source is taken now, and kept where no guest reaches.
 */
static int hold_source(int root_fd, const struct runsc_mount *mount, mode_t type)
{
	AUTO_FREE char *parent = path_parent(mount->path);
	AUTO_CLOSE int parent_fd =
		parent[1] ? path_open_folder(root_fd, span_of(parent), NULL) : -1;

	if (parent[1] && parent_fd < 0)
		return parent_fd;
	AUTO_CLOSE int tree_fd =
		mount_clone(parent[1] ? parent_fd : root_fd, path_name(mount->path),
	                    AT_RECURSIVE | AT_SYMLINK_NOFOLLOW);
	if (tree_fd < 0)
		return tree_fd;
	if ((S_ISDIR(type) ? mkdir(mount->source, 0755) : mknod(mount->source, S_IFREG, 0)) < 0)
		return last_errno();
	return mount_attach(tree_fd, AT_FDCWD, mount->source);
}

static int hold_sources(struct runsc_site *site, struct span order, struct error *err)
{
	AUTO_CLOSE int root_fd = fd_open(AT_FDCWD, DRIVER_ROOT, O_PATH | O_DIRECTORY, 0);
	struct span fields;
	uint8_t tag;

	if (root_fd < 0 || mkdir(SOURCES, 0755) < 0)
		return error_errno(err, "cannot prepare the sandbox's files for gVisor");
	while (field_take(&order, &tag, &fields)) {
		if (tag != ORDER_MOUNT || field_number(fields, FIELD_FLAGS, 0) & ORDER_MOUNT_FIXED)
			continue;
		const struct runsc_mount mount = {
			.path = field_text(fields, FIELD_PATH) ?: xstrdup(""),
			.source = xformat(SOURCES "/%zu", site->mount_count),
			.writable = field_number(fields, FIELD_FLAGS, 0) & ORDER_MOUNT_WRITABLE,
		};
		APPEND(site->mounts, site->mount_count) = mount;
		field_add(&site->signature, tag, fields);

		int r = mount.path[0] == '/'
		                ? hold_source(root_fd, &mount,
		                              (mode_t)field_number(fields, FIELD_MODE, S_IFDIR))
		                : -EINVAL;
		if (r < 0)
			return error_sys(err, r, "cannot show %s under gVisor", mount.path);
	}
	return 0;
}

static bool is_mapped(const char *map_path, uint64_t id)
{
	AUTO_BUF struct buf map = { 0 };

	file_read(AT_FDCWD, map_path, &map, 4 * KIB);
	for (char *at = (char *)buf_string(&map); *at; at += strspn(at, "\n")) {
		uint64_t first = strtoull(at, &at, 10);

		(void)strtoull(at, &at, 10); /* the id outside */
		if (id - first < strtoull(at, &at, 10))
			return true;
	}
	return false;
}

/* An ordinary user's runsc has these map its one id, which takes no privilege. */
static int add_map_helper(char kind)
{
	AUTO_FREE char *path = xformat(RUNSC_HELPERS "/new%cidmap", kind);
	AUTO_FREE char *script = xformat("#!/bin/sh\necho \"$2 $3 $4\" >/proc/$1/%cid_map\n", kind);
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0755);

	return fd < 0 ? fd : fd_write_all(fd, span_of(script));
}

static int take_one_id(void)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();
	int r = sys_result(mkdir(RUNSC_HELPERS, 0755));

	if (r < 0 || (r = add_map_helper('u')) < 0 || (r = add_map_helper('g')) < 0)
		return r;
	/* Or our files in /proc are not ours. */
	if (prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) < 0 || unshare(CLONE_NEWUSER) < 0)
		return last_errno();
	r = file_write(AT_FDCWD, "/proc/self/setgroups", "deny");
	if (r == 0)
		r = file_write(AT_FDCWD, "/proc/self/uid_map", "%u %u 1", RUNSC_SOLE_ID, uid);
	return r < 0 ? r
	             : file_write(AT_FDCWD, "/proc/self/gid_map", "%u %u 1", RUNSC_SOLE_ID, gid);
}

static int take_root(void)
{
	return setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0 ? last_errno() : 0;
}

int runsc_site_prepare(struct runsc_site *site, struct span order, struct error *err)
{
	site->has_one_id = field_number(order, ORDER_BOUNDING, 0) == 0 ||
	                   !is_mapped("/proc/self/uid_map", NOBODY) ||
	                   !is_mapped("/proc/self/uid_map", 0);

	int r = cover_system_folders(err);
	if (r < 0 || (r = hold_sources(site, order, err)) < 0)
		return r;
	r = site->has_one_id ? take_one_id() : take_root();
	return r < 0 ? error_sys(err, r, "cannot take the ids that runsc needs") : 0;
}
