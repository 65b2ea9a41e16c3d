#include "init/microvm/renewal.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <time.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "confine/machine_id.h"
#include "confine/mount_calls.h"
#include "init/microvm/agent.h"
#include "init/microvm/files.h"
#include "link/orders.h"

#define NS_PER_SECOND 1000000000
#define ENTROPY_MIN_BYTES 64
#define ENTROPY_BITS 256
#define UMOUNT_NO_LINK 8

static struct buf mounted; /* an ORDER_MOUNT for each volume that is */

static int reseed(struct span entropy)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, "/dev/urandom", O_WRONLY, 0);
	int r = fd < 0 ? fd : fd_write_all(fd, entropy);

	/* Mixed in alone, it would not be drawn from for up to a minute. */
	if (r == 0 &&
	    (ioctl(fd, RNDADDTOENTCNT, &(int){ ENTROPY_BITS }) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0))
		return last_errno();
	return r;
}

int renew_moment(struct span fields, struct error *err)
{
	uint64_t now_ns = field_number(fields, ORDER_TIME_NS, 0);
	const struct timespec now = { (time_t)(now_ns / NS_PER_SECOND),
		                      (long)(now_ns % NS_PER_SECOND) };
	struct span entropy;

	if (!now_ns || !field_find(fields, ORDER_ENTROPY, &entropy) ||
	    entropy.len < ENTROPY_MIN_BYTES)
		return error_set(err, -EPROTO, "the guest was given no time or no entropy");
	if (clock_settime(CLOCK_REALTIME, &now) < 0)
		return error_errno(err, "cannot set the guest's clock");

	int r = reseed(entropy);
	return r < 0 ? error_sys(err, r, "cannot reseed the guest's kernel") : 0;
}

static bool is_copy(struct span fields)
{
	return field_number(fields, ORDER_FLAGS, 0) & ORDER_IS_COPY;
}

/* A seed gets its first ones too, which spares each of its copies the looking up and copying up. */
static bool wants_new_ids(struct span fields)
{
	return is_copy(fields) ||
	       (files_have_disk() && !files_have_changed(identity_files[0].path));
}

int renew_boot_id(struct span fields, struct error *err)
{
	if (!is_copy(fields) && access(AGENT_BOOT_ID, F_OK) == 0)
		return 0;
	/* In place, since it is mounted. */
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, AGENT_BOOT_ID, O_WRONLY | O_CREAT, 0444);
	AUTO_FREE char *text = identity_new_boot_id();
	int r = fd < 0 ? fd : fd_write_all(fd, span_of(text));

	return r < 0 ? error_sys(err, r, "cannot renew the guest's boot id") : 0;
}

/* A guest may have left anything at that path, which then stays. */
static int renew_identity_file(const struct identity_file *file)
{
	AUTO_CLOSE int parent_fd = path_open_parent(file->path, NULL);
	const char *name = path_name(file->path);
	struct stat st;

	if (parent_fd < 0 ||
	    (!file->is_made &&
	     (fstatat(parent_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(st.st_mode))))
		return 0;
	unlinkat(parent_fd, name, 0);

	AUTO_CLOSE int fd = fd_open(parent_fd, name, O_WRONLY | O_CREAT | O_EXCL, file->mode);
	AUTO_FREE char *text = identity_new_text(file->digits);
	int r = fd < 0 ? fd : fd_write_all(fd, span_of(text));
	/* A full disk must not keep a sandbox from starting; the old id is gone all the same. */
	return r == -EEXIST || r == -EROFS || r == -ENOSPC ? 0 : r;
}

static bool take_volume(struct span *fields, struct span *volume)
{
	struct span id;
	uint8_t tag;

	while (field_take(fields, &tag, volume))
		if (tag == ORDER_MOUNT && field_find(*volume, FIELD_ID, &id))
			return true;
	return false;
}

static bool have_same_volumes(struct span a, struct span b)
{
	struct span of_a, of_b;

	while (take_volume(&a, &of_a))
		if (!take_volume(&b, &of_b) || !span_equal(of_a, of_b))
			return false;
	return !take_volume(&b, &of_b);
}

/* No link is followed: one that a guest has left could lead to a cover in /proc. */
static void unmount_volumes(struct span fields)
{
	for (struct span volume; take_volume(&fields, &volume);) {
		AUTO_FREE char *path = field_text(volume, FIELD_PATH);
		AUTO_CLOSE int parent_fd = path_open_parent(path, NULL);

		if (parent_fd >= 0 && fchdir(parent_fd) == 0)
			SYS(umount2, path_name(path), UMOUNT_DETACH | UMOUNT_NO_LINK);
	}
}

static int clone_volume(struct span volume, struct error *err)
{
	AUTO_FREE char *path = field_text(volume, FIELD_PATH);
	AUTO_FREE char *source = xformat("%s%s", files_source(0), path ?: "");
	bool is_writable = field_number(volume, FIELD_FLAGS, 0) & ORDER_MOUNT_WRITABLE;
	AUTO_CLOSE int fd = path ? mount_clone(AT_FDCWD, source, 0) : -EINVAL;
	int r = fd < 0 ? fd
	               : mount_restrict(fd, 0, MOUNT_INERT | (is_writable ? 0 : MOUNT_ATTR_RDONLY),
	                                -1);

	return r < 0 ? error_sys(err, r, "cannot find the volume for %s", path ?: "") : TAKE_FD(fd);
}

static int attach_volume(struct span volume, int tree_fd, struct error *err)
{
	AUTO_FREE char *path = field_text(volume, FIELD_PATH);
	AUTO_CLOSE int root_fd = fd_open(AT_FDCWD, "/", O_PATH, 0);
	AUTO_CLOSE int point_fd =
		path_open_folder(root_fd, span_of(path), &(struct path_maker){ .mode = 0755 });
	int r = point_fd < 0 ? point_fd : mount_attach(tree_fd, point_fd, "");

	if (r == -ELOOP)
		return error_set(
			err, r,
			"cannot mount at %s: a part of that path is a link in the sandbox; "
			"name the real path",
			path);
	return r < 0 ? error_sys(err, r, "cannot mount a volume at %s", path) : 0;
}

/* In a child, whose exit closes what is left open. */
static int change_files(struct span fields, struct error *err)
{
	bool has_new_ids = wants_new_ids(fields);
	bool volumes_change = !have_same_volumes(fields, buf_span(&mounted));
	AUTO_FREE int *trees = NULL;
	struct span rest, volume;
	size_t count = 0;

	for (rest = fields; volumes_change && take_volume(&rest, &volume);) {
		int fd = clone_volume(volume, err);

		if (fd < 0)
			return fd;
		APPEND(trees, count) = fd;
	}
	int r = agent_join_files();
	if (r < 0)
		return error_sys(err, r, "cannot enter the sandbox's files");
	if (volumes_change)
		unmount_volumes(buf_span(&mounted));
	for (const struct identity_file *file = identity_files; has_new_ids && file->path; file++)
		if ((r = renew_identity_file(file)) < 0)
			return error_sys(err, r, "cannot renew %s", file->path);
	rest = fields;
	for (size_t i = 0; r == 0 && i < count && take_volume(&rest, &volume); i++)
		r = attach_volume(volume, trees[i], err);
	return r;
}

int renew_files(struct span fields, struct error *err)
{
	if (!wants_new_ids(fields) && have_same_volumes(fields, buf_span(&mounted)))
		return 0;
	int r = steps_in_child(change_files, fields, err);
	struct span volume;

	buf_done(&mounted);
	while (take_volume(&fields, &volume))
		field_add(&mounted, ORDER_MOUNT, volume);
	return r;
}
