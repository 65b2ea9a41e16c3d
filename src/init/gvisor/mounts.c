/* What runsc has mounted, put right. None of it changes the sandbox's files. */
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "confine/machine_id.h"
#include "init/gvisor/gvisor.h"
#include "policy/policy.h"

#define PRELOADS "/etc/ld.so.preload"
#define OUR_PRELOADS "/dev/.preload"
#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define OUR_BOOT_ID "/dev/.boot-id"

static int boot_id_fd = -1;

/* For the agent's socket, as guests could reach an abstract one. No path leads here. */
static int enter_private_folder(void)
{
	int r = SYS(mount, "none", "/proc", "tmpfs", 0, "mode=700");

	if (r == 0)
		r = SYS(chdir, "/proc");
	return r < 0 ? r : SYS(umount2, "/proc", UMOUNT_DETACH);
}

/* runsc covers an empty one with memory, where files would not be kept. */
static int uncover_tmp(void)
{
	struct statfs fs;

	return statfs("/tmp", &fs) == 0 && fs.f_type == TMPFS_MAGIC
	               ? SYS(umount2, "/tmp", UMOUNT_DETACH)
	               : 0;
}

int gvisor_arrange_mounts(struct error *err)
{
	int r = enter_private_folder();

	if (r == 0)
		r = uncover_tmp();
	return r < 0 ? error_sys(err, r, "cannot arrange gVisor's mounts") : 0;
}

/* A socket's name exists only in gVisor's memory, even in a folder that is read-only. */
static int make_mount_point(void)
{
	const struct sockaddr_un address = { AF_UNIX, PRELOADS };
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	return fd < 0 ? last_errno()
	              : sys_result(bind(fd, (const struct sockaddr *)&address, sizeof(address)));
}

int gvisor_mend_stat(struct error *err)
{
	AUTO_BUF struct buf list = { 0 };
	struct statx ignored;

	if (SYS(statx, AT_FDCWD, "/", AT_NO_AUTOMOUNT, 0, &ignored) != -EINVAL ||
	    access("/etc", F_OK) < 0)
		return 0;

	int r = file_read(AT_FDCWD, PRELOADS, &list, 64 * KIB) == 0 ? 0 : make_mount_point();
	/* A guest may have left anything there, and loses no more than this by it. */
	if (r == -EADDRINUSE)
		return 0;
	buf_add(&list, SPAN("\n" GUEST_PROGRAMS "/libhutch-stat.so\n"));

	AUTO_CLOSE int fd = r < 0 ? r : fd_open(AT_FDCWD, OUR_PRELOADS, O_WRONLY | O_CREAT, 0644);
	r = fd < 0 ? fd : fd_write_all(fd, buf_span(&list));
	if (r == 0)
		r = SYS(mount, OUR_PRELOADS, PRELOADS, "", MS_BIND, NULL);
	unlink(OUR_PRELOADS);
	return r < 0 ? error_sys(err, r, "cannot make up for this runsc's statx()") : 0;
}

int gvisor_renew_boot_id(struct error *err)
{
	AUTO_FREE char *text = identity_new_boot_id();

	if (boot_id_fd >= 0 && pwrite(boot_id_fd, text, strlen(text), 0) < 0)
		return error_errno(err, "cannot renew the guest's boot id");
	return 0;
}

int gvisor_cover_boot_id(struct error *err)
{
	/* An older gVisor has none. */
	if (access(BOOT_ID, F_OK) < 0)
		return 0;
	boot_id_fd = fd_open(AT_FDCWD, OUR_BOOT_ID, O_WRONLY | O_CREAT | O_EXCL, 0444);

	int r = boot_id_fd < 0 ? boot_id_fd : SYS(mount, OUR_BOOT_ID, BOOT_ID, "", MS_BIND, NULL);
	unlink(OUR_BOOT_ID);
	return r < 0 ? error_sys(err, r, "cannot cover gVisor's boot id")
	             : gvisor_renew_boot_id(err);
}
