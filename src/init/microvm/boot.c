#include "init/microvm/boot.h"

#include <glob.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <linux/vm_sockets.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/linux.h"
#include "init/init.h"
#include "link/initrd.h"

#define NEW_ROOT "/new"
#define DEVICE_WAIT_MS 30000
#define PAUSE_MS 2

static int load_modules(struct error *err)
{
	glob_t modules = { 0 };
	int r = 0;

	glob("/" GUEST_KERNEL_MODULES "/*", 0, NULL, &modules);
	for (size_t i = 0; r >= 0 && i < modules.gl_pathc; i++) {
		const char *path = modules.gl_pathv[i];
		AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY, 0);

		r = fd < 0 ? fd : SYS(finit_module, fd, "", 0);
		if (r < 0)
			error_format(err, r, true, "the guest's kernel cannot load %s", path);
		unlink(path); /* or it would take up memory for good */
	}
	globfree(&modules);
	return r;
}

/* No sandbox can be built beneath the initrd, which is a root that cannot be pivoted away from. */
static int leave_initrd(struct error *err)
{
	static const struct {
		const char *type, *path;
	} systems[] = {
		{ "devtmpfs", "/dev" },
		{ "proc", "/proc" },
		{ "sysfs", "/sys" },
		{ "cgroup2", CGROUP_ROOT },
	};

	if (mkdir(NEW_ROOT, 0755) < 0 || SYS(mount, "none", NEW_ROOT, "tmpfs", 0, "mode=755") < 0 ||
	    chdir(NEW_ROOT) < 0 || SYS(mount, ".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
		return error_errno(err, "cannot leave the initrd");
	ARRAY_EACH(system, systems) {
		mkdir(system->path, 0755);
		if (SYS(mount, "none", system->path, system->type, MS_NOSUID, NULL) < 0)
			return error_errno(err, "the guest's kernel cannot mount %s", system->type);
	}
	return 0;
}

/* Linux sizes these by its memory, where a sandbox on a host would have the host's. */
static int widen_limits(struct error *err)
{
	const struct rlimit open_files = { 65536, 524288 }, any = { RLIM_INFINITY, RLIM_INFINITY };

	file_write(AT_FDCWD, "/proc/sys/fs/inotify/max_user_watches", "%d", 4 * 65536);
	file_write(AT_FDCWD, "/proc/sys/kernel/threads-max", "%d", 65536);
	/* So that it is the memory limit that stops a program, and for what it uses. */
	file_write(AT_FDCWD, "/proc/sys/vm/overcommit_memory", "1");
	if (setrlimit(RLIMIT_NOFILE, &open_files) < 0 || setrlimit(RLIMIT_NPROC, &any) < 0)
		return error_errno(err, "cannot set the guest's resource limits");
	return 0;
}

int boot_find_device(const char *pattern, char **out)
{
	uint64_t deadline_ms = clock_monotonic_ms() + DEVICE_WAIT_MS;
	glob_t found = { 0 };

	while (glob(pattern, 0, NULL, &found) != 0) {
		if (clock_monotonic_ms() > deadline_ms)
			return -ENODEV;
		poll(NULL, 0, PAUSE_MS);
	}
	*out = xstrdup(found.gl_pathv[0]);
	globfree(&found);
	return 0;
}

static int open_serial_port(struct error *err)
{
	uint64_t deadline_ms = clock_monotonic_ms() + DEVICE_WAIT_MS;
	AUTO_FREE char *path = NULL;
	int fd = boot_find_device("/dev/vport*", &path);

	if (fd == 0)
		fd = fd_open(AT_FDCWD, path, O_RDWR | O_NONBLOCK, 0);
	if (fd < 0)
		return error_sys(err, fd, "the guest cannot open its virtio port");
	/* It seems to have ended until the host's end is announced, which comes a moment later. */
	while (poll(&(struct pollfd){ .fd = fd }, 1, 0) > 0 && clock_monotonic_ms() < deadline_ms)
		poll(NULL, 0, PAUSE_MS);
	link_unpark(init_link(), fd, fd);
	return 0;
}

static int dial_host(void *owner)
{
	const struct sockaddr_vm host = { .svm_family = AF_VSOCK,
		                          .svm_port = GUEST_LINK_VSOCK_PORT,
		                          .svm_cid = VMADDR_CID_HOST };
	AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || connect(fd, (const struct sockaddr *)&host, sizeof(host)) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

int boot_microvm(struct error *err)
{
	umask(022);
	if (load_modules(err) < 0 || leave_initrd(err) < 0 || widen_limits(err) < 0)
		return err->code;
	if (!span_is(span_of(getenv("hutch_link")), "vsock"))
		return open_serial_port(err);
	link_keep_dialling(init_link(), dial_host);
	return 0;
}
