/*
 * A source is opened once, checked and mounted by descriptor. A mount point is reached from the new
 * root one part at a time, refusing links, and is created only on a file system of the sandbox's
 * own. So nothing that a guest left in a host folder can redirect a mount, or be created by one.
 */
#include "confine/mounts.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/fd.h"
#include "base/limits.h"
#include "base/linux.h"
#include "base/path.h"
#include "confine/covers.h"
#include "confine/ids.h"
#include "confine/mount_calls.h"
#include "confine/overlay.h"

struct site {
	int root_fd;
	dev_t own_device, first_device; /* they differ after a VIEW_ROOT */
	int sealed_fd;                  /* the mount that ends up read-only */
	uint64_t kept_mount;            /* the id of a VIEW_KEPT bind, or 0 */
	const struct view_entry *kept;
	bool inherited;
};

static int check_source(int fd, const struct view_entry *entry, struct error *err)
{
	struct statfs fs;
	struct stat st;

	if (entry->inode == 0)
		return 0;
	if (fstat(fd, &st) < 0 || fstatfs(fd, &fs) < 0)
		return error_errno(err, "cannot show %s", entry->source);
	if (st.st_dev != entry->device || st.st_ino != entry->inode)
		return error_set(err, -ESTALE, "%s was replaced while the sandbox was starting",
		                 entry->source);
	if (fs.f_type == PROC_SUPER_MAGIC ||
	    (entry->flags & VIEW_WRITABLE &&
	     (fs.f_type == CGROUP_SUPER_MAGIC || fs.f_type == CGROUP2_SUPER_MAGIC ||
	      fs.f_type == SYSFS_MAGIC)))
		return error_set(err, -EPERM,
		                 "cannot show %s: it would give the sandbox control of the host",
		                 entry->source);
	return 0;
}

/* /dev has no idmapped mounts, and a sandbox of root's is in none of the host's groups. */
int mounts_copy_node(const struct view_entry *entry, struct error *err)
{
	const char *name = path_name(entry->source);
	AUTO_CLOSE int fd = mount_create(
		"tmpfs", (struct mount_option[]){ { "size", "4096" }, { "mode", "755" }, { 0 } },
		MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
	struct stat st;
	int r = MIN(fd, 0);

	if (r == 0 && (stat(entry->source, &st) < 0 || mknodat(fd, name, S_IFCHR, st.st_rdev) < 0 ||
	               fchmodat(fd, name, 0666, 0) < 0))
		r = last_errno();
	if (r == 0)
		r = mount_restrict(fd, 0, MOUNT_ATTR_RDONLY, -1);
	if (r < 0)
		return error_sys(
			err, r,
			"grant hutch CAP_MKNOD, or run it as a user who may open %s: cannot "
			"make a copy of that node",
			entry->source);
	return TAKE_FD(fd);
}

int mounts_clone_source(const struct view_entry *entry, int mapping_fd, struct error *err)
{
	uint64_t attributes = entry->flags & VIEW_DEVICE ? MOUNT_ATTR_NOSUID : MOUNT_INERT;
	AUTO_CLOSE int fd = mount_clone(AT_FDCWD, entry->source, AT_RECURSIVE);

	if (fd == -EPERM && mapping_fd >= 0)
		return error_set(
			err, fd,
			"cannot show %s: under root, hutch needs CAP_SYS_ADMIN; grant it, or "
			"run hutch as an ordinary user",
			entry->source);
	if (fd < 0)
		return error_sys(err, fd, "cannot show %s", entry->source);
	int r = check_source(fd, entry, err);
	if (r < 0)
		return r;
	if (!(entry->flags & VIEW_WRITABLE))
		attributes |= MOUNT_ATTR_RDONLY;

	r = mount_restrict(fd, AT_RECURSIVE, attributes, mapping_fd);
	if (r < 0 && mapping_fd >= 0) {
		if (entry->flags & VIEW_WRITABLE)
			return error_sys(
				err, r,
				"under root, a writable path needs a file system with "
				"idmapped mounts (ext4, XFS, Btrfs); move %s to one, or run "
				"hutch as an ordinary user",
				entry->source);
		/* The guest then reads only what everyone may. */
		r = mount_restrict(fd, AT_RECURSIVE, attributes, -1);
	}
	return r < 0 ? error_sys(err, r, "cannot restrict %s", entry->source) : TAKE_FD(fd);
}

static int new_tmpfs(uint64_t bytes, const char *mode)
{
	char size[24], inodes[24];

	/* To tmpfs, 0 means no limit. Empty files take memory too, so they are counted. */
	snprintf(size, sizeof(size), "%" PRIu64, bytes == UNLIMITED ? 0 : bytes);
	snprintf(inodes, sizeof(inodes), "%" PRIu64, bytes == UNLIMITED ? 0 : bytes / 4096 + 1024);
	return mount_create(
		"tmpfs",
		(struct mount_option[]){
			{ "size", size }, { "nr_inodes", inodes }, { "mode", mode }, { 0 } },
		MOUNT_INERT);
}

static uint64_t mount_id(int fd)
{
	struct statx stx;

	return statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &stx) == 0 ? stx.stx_mnt_id : 0;
}

static bool is_own(int dir_fd, const void *context)
{
	const struct site *site = context;
	struct stat st;

	return (fstat(dir_fd, &st) == 0 &&
	        (st.st_dev == site->own_device || st.st_dev == site->first_device)) ||
	       (site->kept_mount && mount_id(dir_fd) == site->kept_mount);
}

static int create_file(int parent_fd, const char *name, const struct view_entry *entry)
{
	if (S_ISSOCK(entry->mode))
		return sys_result(mknodat(parent_fd, name, entry->mode, 0));

	AUTO_CLOSE int fd = fd_open(parent_fd, name, O_WRONLY | O_CREAT | O_EXCL, entry->mode);
	int r = fd < 0 ? fd
	               : fd_write_all(fd, entry->contents.data ? entry->contents
	                                                       : span_of(entry->source));

	if (r == 0 && entry->bytes)
		r = sys_result(ftruncate(fd, (off_t)entry->bytes));
	if (r == 0 && entry->modified.tv_sec)
		r = sys_result(
			futimens(fd, (struct timespec[]){ entry->modified, entry->modified }));
	return r;
}

static int create_node(int parent_fd, const char *name, const struct view_entry *entry)
{
	if (entry->kind == VIEW_LINK)
		return sys_result(symlinkat(entry->source, parent_fd, name));
	if (entry->kind == VIEW_FILE)
		return create_file(parent_fd, name, entry);
	if (!S_ISDIR(entry->mode))
		return sys_result(mknodat(parent_fd, name, S_IFREG | 0444, 0));
	if (mkdirat(parent_fd, name, entry->mode & 01777) < 0)
		return last_errno();
	if (entry->flags & VIEW_OF_USER)
		return sys_result(fchownat(parent_fd, name, GUEST_ID, GUEST_ID, 0));
	return 0;
}

static int create(int parent_fd, const char *name, const struct view_entry *entry)
{
	int r = create_node(parent_fd, name, entry);

	if (r < 0 || !(entry->flags & VIEW_OWNED))
		return r;
	return sys_result(fchownat(parent_fd, name, entry->uid, entry->gid, AT_SYMLINK_NOFOLLOW));
}

static int open_mount_point(const struct site *site, int parent_fd, const char *name,
                            const struct view_entry *entry)
{
	AUTO_CLOSE int fd = fd_open(parent_fd, name, O_PATH | O_NOFOLLOW, 0);
	struct stat st;

	if (fd == -ENOENT && is_own(parent_fd, site)) {
		int r = create(parent_fd, name, entry);

		return r < 0 ? r : fd_open(parent_fd, name, O_PATH | O_NOFOLLOW, 0);
	}
	if (fd < 0)
		return fd;
	if (fstat(fd, &st) < 0)
		return last_errno();
	if (S_ISLNK(st.st_mode))
		return -ELOOP;
	if (S_ISDIR(st.st_mode) != S_ISDIR(entry->mode))
		return S_ISDIR(st.st_mode) ? -EISDIR : -ENOTDIR;
	return TAKE_FD(fd);
}

/* Covers `name` with a read-only copy of `source`. */
static int cover(int dir_fd, const char *name, int source_dir_fd, const char *source)
{
	AUTO_CLOSE int fd = mount_clone(source_dir_fd, source, 0);
	int r = fd < 0 ? fd : mount_restrict(fd, 0, MOUNT_ATTR_RDONLY, -1);

	return r < 0 ? r : mount_attach(fd, dir_fd, name);
}

/* With plain system calls. UINT64_MAX if the kernel does not say. */
static uint64_t read_setting(int proc_fd, const char *name)
{
	AUTO_CLOSE int fd = name ? fd_open(proc_fd, name, O_RDONLY, 0) : -1;
	char text[32];
	ssize_t len = fd < 0 ? 0 : read(fd, text, sizeof(text));
	uint64_t value;

	return text_find_number((struct span){ text, (size_t)MAX(len, 0) }, "", &value)
	               ? value
	               : UINT64_MAX;
}

/* Works through the new file system's own descriptor, before anything is mounted beneath it. */
static int seal_proc(const struct site *site, int proc_fd, bool nests)
{
	/* These count against the host's user, so a sandbox gets at most a quarter of the host's.
	 */
	const struct {
		const char *name, *of_host;
		unsigned most;
	} budgets[] = {
		{ "sys/user/max_user_namespaces", NULL, nests ? 8 : 0 },
		{ "sys/user/max_inotify_instances", "sys/fs/inotify/max_user_instances", 32 },
		{ "sys/user/max_inotify_watches", "sys/fs/inotify/max_user_watches", 65536 },
	};

	ARRAY_EACH(budget, budgets) {
		uint64_t share = read_setting(proc_fd, budget->of_host) / 4;
		int r = file_write(proc_fd, budget->name, "%u", (unsigned)MIN(share, budget->most));

		if (r < 0 && r != -ENOENT)
			return r;
	}
	/* The caller's keyring shows its descriptions here. A kernel may have no keyrings. */
	int r = cover(proc_fd, "keys", site->root_fd, "dev/null");
	return r < 0 && r != -ENOENT ? r : cover(proc_fd, "sys", proc_fd, "sys");
}

static int clone_alias(const struct site *site, const struct view_entry *entry)
{
	AUTO_CLOSE int fd = mount_clone(site->root_fd, entry->source + 1, AT_EMPTY_PATH);
	int r = fd < 0 ? fd : mount_restrict(fd, 0, MOUNT_ATTR_RDONLY, -1);

	return r < 0 ? r : TAKE_FD(fd);
}

static int new_tree(const struct site *site, const struct view_entry *entry, int point_fd)
{
	switch (entry->kind) {
	case VIEW_ALIAS:
		return clone_alias(site, entry);
	case VIEW_SCRATCH:
		return mount_clone(point_fd, "", AT_EMPTY_PATH);
	case VIEW_TMPFS:
		return new_tmpfs(entry->bytes, "1777");
	case VIEW_OVERLAY:
		return overlay_from_stage(site->root_fd, entry->source);
	case VIEW_PROC:
		return mount_create("proc", (struct mount_option[]){ { 0 } },
		                    MOUNT_INERT | MOUNT_ATTR_NOEXEC);
	case VIEW_DEVPTS:
		return mount_create("devpts",
		                    (struct mount_option[]){ { "ptmxmode", "0666" },
		                                             { "mode", "0620" },
		                                             { "max", "128" },
		                                             { 0 } },
		                    MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
	default:
		return -EINVAL;
	}
}

static int place_in(const struct site *site, int parent_fd, const struct view_entry *entry,
                    int tree_fd)
{
	const char *name = path_name(entry->path);

	if (entry->kind == VIEW_FILE || entry->kind == VIEW_LINK) {
		if (!is_own(parent_fd, site))
			return -EROFS;
		if (entry->flags & VIEW_REPLACES)
			unlinkat(parent_fd, name, 0);

		int made = create(parent_fd, name, entry);
		/* An inherited root has the same ones, which its guest could not change. */
		return made == -EEXIST && site->inherited ? 0 : made;
	}

	if (entry->kind == VIEW_COVER)
		return cover_place(site->root_fd, entry->path, entry->source);

	AUTO_CLOSE int point_fd = open_mount_point(site, parent_fd, name, entry);
	if (point_fd < 0 || entry->kind == VIEW_FOLDER)
		return MIN(point_fd, 0);
	if (entry->kind == VIEW_BIND)
		return mount_attach(tree_fd, point_fd, "");
	if (entry->kind == VIEW_PIN)
		return cover_pin(site->root_fd, entry->source, point_fd);

	AUTO_CLOSE int fd = new_tree(site, entry, point_fd);
	int r = fd < 0 ? fd : mount_attach(fd, point_fd, "");
	if (r == 0 && entry->kind == VIEW_PROC && !(entry->flags & VIEW_UNSEALED))
		r = seal_proc(site, fd, entry->flags & VIEW_NESTING);
	return r;
}

/* How much of `path` leads to what is in its way, if that lies in the kept home; else 0. */
static size_t find_leftover(const struct site *site, const char *path)
{
	AUTO_CLOSE int fd = fcntl(site->root_fd, F_DUPFD_CLOEXEC, 0);
	struct span rest = span_of(path + 1), part;
	size_t len = 0;

	while (span_take_item(&rest, '/', &part)) {
		int next_fd = rest.len > 0 ? path_open_folder(fd, part, NULL) : -1;

		len += 1 + part.len;
		if (next_fd < 0)
			break;
		fd_close(&fd);
		fd = next_fd;
	}
	return site->kept && mount_id(fd) == site->kept_mount ? len : 0;
}

static int place(const struct site *site, const struct view_entry *entry, int tree_fd,
                 struct error *err)
{
	const struct path_maker maker = { 0755, is_own, site };
	struct span parent = { entry->path, (size_t)(path_name(entry->path) - entry->path) };
	AUTO_CLOSE int parent_fd =
		parent.len > 1 ? path_open_folder(site->root_fd, parent, &maker) : -1;
	int r = parent.len > 1 && parent_fd < 0
	                ? parent_fd
	                : place_in(site, parent.len > 1 ? parent_fd : site->root_fd, entry,
	                           tree_fd);

	if (r == 0 ||
	    (entry->flags & VIEW_IF_FREE && (r == -EEXIST || r == -ELOOP || r == -ENOTDIR)))
		return 0;
	if (entry->kind == VIEW_COVER || entry->kind == VIEW_PIN)
		return error_sys(err, r, "cannot hide or protect %s",
		                 entry->kind == VIEW_PIN ? entry->source : entry->path);
	if (entry->kind == VIEW_OVERLAY && r == -EINVAL)
		return error_set(
			err, r,
			"cannot lay an overlay on %s: nothing may be mounted beneath it, "
			"HUTCH_HOME must be on ext4, XFS or Btrfs, and root needs Linux 5.19; "
			"--rw works without one",
			entry->path);
	size_t leftover = r == -ELOOP || r == -ENOTDIR || r == -EISDIR || r == -EEXIST
	                          ? find_leftover(site, entry->path)
	                          : 0;
	if (leftover && site->kept)
		return error_set(err, r,
		                 "cannot mount at %s: an earlier run left something in its way; "
		                 "remove %s%.*s, or start afresh with `hutch names rm`",
		                 entry->path, site->kept->source,
		                 (int)(leftover - strlen(site->kept->path)),
		                 entry->path + strlen(site->kept->path));
	if (r == -ELOOP)
		return error_set(
			err, r,
			"cannot mount at %s: a part of that path is a link in the sandbox; "
			"name the real path",
			entry->path);
	if (r == -ENOENT)
		return error_set(err, r,
		                 "cannot mount at %s: it lies in a folder of the host, where hutch "
		                 "creates nothing; create it first, or choose another destination",
		                 entry->path);
	return error_sys(err, r, "cannot set up %s in the sandbox", entry->path);
}

static int explain_stack(int code, struct error *err)
{
	return error_sys(err, code,
	                 "cannot lay the template's layers over one another; HUTCH_HOME must be on "
	                 "ext4, XFS or Btrfs");
}

static int place_stack(const struct site *site, const struct view *view, const char *stage,
                       const int *trees, bool writable, struct error *err)
{
	AUTO_CLOSE int fd = path_open_folder(site->root_fd, span_of(stage), NULL);
	int r = fd < 0 || site->inherited ? fd : overlay_stack(fd, view, trees, writable);

	return r < 0 ? explain_stack(r, err) : TAKE_FD(fd);
}

static int attach_root(struct site *site, int root_fd, struct error *err)
{
	int r = root_fd < 0 ? root_fd : mount_attach(root_fd, AT_FDCWD, "/");
	struct stat st;

	if (r < 0 || fstat(root_fd, &st) < 0)
		return error_sys(err, r < 0 ? r : last_errno(), "cannot attach the sandbox's root");
	site->root_fd = root_fd;
	site->own_device = st.st_dev;
	return 0;
}

/* The descriptors that the site is left with are closed with all others, before exec. */
static int replace_root(struct site *site, const struct view *view, const struct view_entry *entry,
                        const int *trees, struct error *err)
{
	AUTO_CLOSE int stage_fd = place_stack(site, view, entry->source, trees, true, err);

	if (stage_fd < 0)
		return stage_fd;
	int root_fd =
		view->inherited_fd ? *view->inherited_fd : mount_clone(stage_fd, STACK_ROOT, 0);
	int r = sys_result(mkdirat(stage_fd, "sealed", 0755));

	if (r == 0)
		r = site->sealed_fd = mount_clone(stage_fd, "sealed", 0);
	/* Left on top of the host's root, it would be what is taken off in the end, not that. */
	if (r >= 0 && (r = SYS(fchdir, site->root_fd)) == 0)
		r = SYS(umount2, ".", UMOUNT_DETACH);
	if (r < 0)
		return error_sys(err, r, "cannot put the template in the place of the root");
	r = attach_root(site, root_fd, err);
	return r < 0 ? r
	             : place(site,
	                     &(struct view_entry){ VIEW_BIND, .path = entry->path,
	                                           .mode = entry->mode },
	                     site->sealed_fd, err);
}

static int apply(struct site *site, const struct view *view, size_t index, const int *trees,
                 struct error *err)
{
	const struct view_entry *entry = &view->entries[index];

	if (entry->kind == VIEW_LAYER)
		return 0;
	if (entry->kind == VIEW_ROOT)
		return replace_root(site, view, entry, trees, err);
	if (entry->kind == VIEW_STACK) {
		AUTO_CLOSE int fd = place_stack(site, view, entry->path, trees, false, err);

		return MIN(fd, 0);
	}
	int r = place(site, entry, trees[index], err);
	if (r == 0 && entry->flags & VIEW_KEPT) {
		site->kept = entry;
		site->kept_mount = mount_id(trees[index]);
	}
	return r;
}

static int switch_root(const struct view *view, const struct site *site)
{
	bool stays_writable = view->stays_writable || (view->layer && !view->is_read_only);
	int r = stays_writable ? 0 : mount_restrict(site->sealed_fd, 0, MOUNT_ATTR_RDONLY, -1);

	/* Pivoting onto itself leaves the old root stacked on top, from where it is taken off. */
	if (r == 0)
		r = SYS(fchdir, site->root_fd);
	if (r == 0)
		r = SYS(pivot_root, ".", ".");
	if (r == 0)
		r = SYS(umount2, ".", UMOUNT_DETACH);
	return r < 0 ? r : SYS(chdir, "/");
}

static bool replaces_root(const struct view *view)
{
	for (size_t i = 0; i < view->count; i++)
		if (view->entries[i].kind == VIEW_ROOT)
			return true;
	return false;
}

static int new_root(const struct view *view)
{
	if (view->inherited_fd && !replaces_root(view))
		return sys_result(fcntl(*view->inherited_fd, F_DUPFD_CLOEXEC, 0));
	if (view->layer)
		return overlay_create(view->lower, view->layer, MOUNT_ATTR_NODEV);
	return view->lower ? mount_clone(AT_FDCWD, view->lower, 0)
	                   : new_tmpfs(view->root_bytes, "755");
}

int mounts_enter(const struct view *view, const int *trees, struct error *err)
{
	AUTO_CLOSE int root_fd = new_root(view);
	struct site site = { .sealed_fd = root_fd, .inherited = view->inherited_fd != NULL };

	if (root_fd == -EINVAL && view->layer)
		return error_set(err, root_fd,
		                 "the state folder cannot hold an overlay's writable layer; set "
		                 "HUTCH_HOME to a folder on ext4, XFS or Btrfs");
	if (root_fd < 0)
		return error_sys(err, root_fd, "cannot create the sandbox's root");

	int r = attach_root(&site, root_fd, err);
	site.first_device = site.own_device;
	for (size_t i = 0; r == 0 && i < view->count; i++)
		r = apply(&site, view, i, trees, err);
	if (r < 0)
		return r;
	r = switch_root(view, &site);
	return r < 0 ? error_sys(err, r, "cannot switch to the sandbox's root") : 0;
}

int mounts_clone_root(void)
{
	struct mount_attr writable = { .attr_clr = MOUNT_ATTR_RDONLY };
	AUTO_CLOSE int fd = mount_clone(AT_FDCWD, "/", 0);
	int r = fd < 0 ? fd
	               : SYS(mount_setattr, fd, "", AT_EMPTY_PATH, &writable, sizeof(writable));

	return r < 0 ? r : TAKE_FD(fd);
}

int mounts_set_propagation(unsigned long propagation)
{
	struct mount_attr attr = { .propagation = propagation };

	return SYS(mount_setattr, AT_FDCWD, "/", AT_RECURSIVE, &attr, sizeof(attr));
}
