#include "init/microvm/files.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "confine/overlay.h"
#include "init/init.h"
#include "init/microvm/boot.h"
#include "share/share.h"

#define DISK_DEVICE "/dev/vda"
#define UPPER FILES_DISK "/upper"
#define WORK FILES_DISK "/work"

static struct share *shares[2];
static size_t share_count, renewals_due;
static bool has_disk, is_frozen;

bool files_have_disk(void)
{
	return has_disk;
}

bool files_have_changed(const char *path)
{
	AUTO_FREE char *upper = xformat(UPPER "%s", path);
	AUTO_CLOSE int parent_fd = path_open_parent(upper, NULL);
	struct stat st;

	if (parent_fd < 0)
		return parent_fd != -ENOENT;
	return fstatat(parent_fd, path_name(path), &st, AT_SYMLINK_NOFOLLOW) == 0;
}

const char *files_source(uint64_t mount_flags)
{
	if (!has_disk)
		return FILES_ROOT;
	return mount_flags & ORDER_MOUNT_FIXED ? FILES_FIXED : FILES_LIVE;
}

static int dial_file_server(void *owner)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	int r = socket_pair(SOCK_STREAM, &ours, &theirs);

	if (r == 0)
		r = link_open_tunnel(init_link(), TUNNEL_SHARE, SPAN(""), TAKE_FD(theirs));
	return r < 0 ? r : TAKE_FD(ours);
}

static void on_share_renewed(void *owner)
{
	if (renewals_due > 0 && --renewals_due == 0)
		steps_go_on(NULL);
}

static void on_share_failed(void *owner)
{
	init_give_up(&(struct error){ -EIO, "the guest has lost its files" });
}

static int mount_share(const char *target, enum share_mode mode, struct error *err)
{
	static const struct share_ops ops = { dial_file_server, on_share_renewed, on_share_failed };
	int r = path_make_folders(target, 0755);

	if (r < 0)
		return error_sys(err, r, "cannot create %s in the guest", target);
	/* The daemon inherits this, and so outlives any shortage of memory. */
	file_write(AT_FDCWD, "/proc/self/oom_score_adj", "-1000");
	struct share *share = share_mount(target, mode, &ops, NULL, err);
	file_write(AT_FDCWD, "/proc/self/oom_score_adj", "0");
	if (!share)
		return err->code;
	shares[share_count++] = share;
	return 0;
}

int files_mount_shares(struct span fields, struct error *err)
{
	if (share_count > 0)
		return error_set(err, -EEXIST, "the guest is half furnished");
	has_disk = field_number(fields, ORDER_FLAGS, 0) & ORDER_HAS_DISK;
	if (!has_disk)
		return mount_share(FILES_ROOT, SHARE_VIEW, err);
	return mount_share(FILES_FIXED, SHARE_TEMPLATE, err) < 0
	               ? err->code
	               : mount_share(FILES_LIVE, SHARE_LIVE, err);
}

/* An overlay's top folder has the mode and owner of the upper one. */
static int make_upper_half(void)
{
	struct stat st;

	if (access(WORK, F_OK) == 0)
		return 0;
	mkdir(UPPER, 0700);
	if (stat(FILES_FIXED, &st) < 0 || chown(UPPER, st.st_uid, st.st_gid) < 0 ||
	    chmod(UPPER, st.st_mode & 01777) < 0 || mkdir(WORK, 0700) < 0)
		return last_errno();
	return 0;
}

static int make_way_for_mounts(struct span fields)
{
	AUTO_CLOSE int upper_fd = fd_open(AT_FDCWD, UPPER, O_PATH | O_DIRECTORY, 0);
	int r = MIN(upper_fd, 0);
	struct span mount;
	uint8_t tag;

	while (r == 0 && field_take(&fields, &tag, &mount)) {
		AUTO_FREE char *path = tag == ORDER_MOUNT ? field_text(mount, FIELD_PATH) : NULL;

		if (path && path[0] == '/')
			r = overlay_make_way(upper_fd, path,
			                     (mode_t)field_number(mount, FIELD_MODE, S_IFDIR));
	}
	return r;
}

static int lay_disk_over_template(struct span fields, struct error *err)
{
	AUTO_FREE char *device = NULL;
	int r = boot_find_device(DISK_DEVICE, &device);

	mkdir(FILES_DISK, 0700);
	mkdir(FILES_ROOT, 0755);
	/* The image is sparse: it is given back what is deleted, and its tables are zero as it is.
	 */
	if (r == 0)
		r = SYS(mount, device, FILES_DISK, "ext4", MS_NODEV, "discard,noinit_itable");
	if (r < 0)
		return error_sys(err, r, "cannot mount the sandbox's disk");
	r = make_upper_half() ?: make_way_for_mounts(fields);
	if (r == 0)
		r = SYS(mount, "overlay", FILES_ROOT, "overlay", MS_NODEV,
		        "lowerdir=" FILES_FIXED ",upperdir=" UPPER ",workdir=" WORK
		        ",redirect_dir=on,index=off,metacopy=off");
	return r < 0 ? error_sys(err, r, "cannot lay the sandbox's disk over its template") : 0;
}

int files_mount_disk(struct span fields, struct error *err)
{
	return has_disk ? steps_in_child(lay_disk_over_template, fields, err) : 0;
}

int files_renew_shares(struct span fields, struct error *err)
{
	renewals_due = share_count;
	for (size_t i = 0; i < share_count; i++)
		share_renew(shares[i]);
	return share_count > 0 ? STEP_PENDING : 0;
}

static int control_disk(unsigned long request)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, FILES_DISK, O_RDONLY | O_DIRECTORY, 0);

	return fd < 0 ? fd : sys_result(ioctl(fd, request, 0));
}

static int write_out(struct span fields, struct error *err)
{
	sync(); /* what was written through a mapping of a share's file, too */

	int r = has_disk ? control_disk(FIFREEZE) : 0;
	return r < 0 && r != -EBUSY ? error_sys(err, r, "cannot write out the sandbox's disk") : 0;
}

int files_freeze(struct span fields, struct error *err)
{
	is_frozen = has_disk;
	return share_count > 0 ? steps_in_child(write_out, fields, err) : 0;
}

int files_thaw(struct span fields, struct error *err)
{
	int r = TAKE(is_frozen, false) ? control_disk(FITHAW) : 0;

	/* Freezing may have failed. */
	return r < 0 && r != -EINVAL ? error_sys(err, r, "cannot thaw the sandbox's disk") : 0;
}
