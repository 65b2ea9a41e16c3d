/*
 * Landlock has no say in a file's mode, owner, times and attributes, nor at first in its size. The
 * warden opens the file that a guest names, and changes it only if it lies in a writable path.
 */
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "isolation/landlock/warden/call.h"

/* How a call names its file. The arguments of the change itself come next. */
enum naming {
	BY_FD,
	BY_PATH,
	BY_LINK,   /* a path whose last link is not followed */
	BY_FOLDER, /* a descriptor, and a path from there */
};

typedef int change_fn(const struct call *call, int fd, const uint64_t *args);

static int change_mode(const struct call *call, int fd, const uint64_t *args)
{
	struct stat st;

	if (fstat(fd, &st) < 0 || S_ISLNK(st.st_mode))
		return -EOPNOTSUPP;
	/* The allow list has refused setuid and setgid bits. */
	return sys_result(chmod(fd_name(fd).text, (mode_t)args[0] & (ACCESSPERMS | S_ISVTX)));
}

static int change_owner(const struct call *call, int fd, const uint64_t *args)
{
	return sys_result(fchownat(fd, "", (uid_t)args[0], (gid_t)args[1], AT_EMPTY_PATH));
}

static int change_times(const struct call *call, int fd, const uint64_t *args)
{
	struct timespec times[2];
	int r = args[0] ? call_read(call, args[0], times, sizeof(times)) : 0;

	return r < 0 ? r
	             : sys_result(utimensat(AT_FDCWD, fd_name(fd).text, args[0] ? times : NULL, 0));
}

#ifdef SYS_utime
static int change_times_in_us(const struct call *call, int fd, const uint64_t *args)
{
	struct timeval times[2];
	int r = args[0] ? call_read(call, args[0], times, sizeof(times)) : 0;

	return r < 0 ? r : sys_result(utimes(fd_name(fd).text, args[0] ? times : NULL));
}

static int change_times_in_seconds(const struct call *call, int fd, const uint64_t *args)
{
	struct utimbuf times;
	int r = args[0] ? call_read(call, args[0], &times, sizeof(times)) : 0;

	return r < 0 ? r : sys_result(utime(fd_name(fd).text, args[0] ? &times : NULL));
}
#endif

static int set_attribute(const struct call *call, int fd, const uint64_t *args)
{
	static char value[XATTR_SIZE_MAX];
	char name[XATTR_NAME_MAX + 1];
	int r = args[2] > sizeof(value) ? -E2BIG : call_read(call, args[1], value, args[2]);

	if (r < 0 || (r = call_read_text(call, args[0], name, sizeof(name))) < 0)
		return r;
	return sys_result(setxattr(fd_name(fd).text, name, value, args[2], (int)args[3]));
}

static int remove_attribute(const struct call *call, int fd, const uint64_t *args)
{
	char name[XATTR_NAME_MAX + 1];
	int r = call_read_text(call, args[0], name, sizeof(name));

	return r < 0 ? r : sys_result(removexattr(fd_name(fd).text, name));
}

static int change_size(const struct call *call, int fd, const uint64_t *args)
{
	if (args[0] > call->warden->orders.rlimits.file_bytes && (off_t)args[0] >= 0)
		return -EFBIG;
	return sys_result(truncate(fd_name(fd).text, (off_t)args[0]));
}

static const struct change {
	int number;
	enum naming naming;
	change_fn *apply;
	int flags_at; /* the argument with AT_ flags, or 0 */
} changes[] = {
#ifdef SYS_utime
	{ SYS_chmod, BY_PATH, change_mode },
	{ SYS_chown, BY_PATH, change_owner },
	{ SYS_lchown, BY_LINK, change_owner },
	{ SYS_utime, BY_PATH, change_times_in_seconds },
	{ SYS_utimes, BY_PATH, change_times_in_us },
	{ SYS_futimesat, BY_FOLDER, change_times_in_us },
#endif
	{ SYS_fchmod, BY_FD, change_mode },
	{ SYS_fchmodat, BY_FOLDER, change_mode },
	{ SYS_fchmodat2, BY_FOLDER, change_mode, 3 },
	{ SYS_fchown, BY_FD, change_owner },
	{ SYS_fchownat, BY_FOLDER, change_owner, 4 },
	{ SYS_utimensat, BY_FOLDER, change_times, 3 },
	{ SYS_setxattr, BY_PATH, set_attribute },
	{ SYS_lsetxattr, BY_LINK, set_attribute },
	{ SYS_fsetxattr, BY_FD, set_attribute },
	{ SYS_removexattr, BY_PATH, remove_attribute },
	{ SYS_lremovexattr, BY_LINK, remove_attribute },
	{ SYS_fremovexattr, BY_FD, remove_attribute },
	{ SYS_truncate, BY_PATH, change_size },
};

static int open_named(const struct call *call, const struct change *change)
{
	bool from_folder = change->naming == BY_FOLDER;
	uint64_t address = call->args[from_folder ? 1 : 0];
	int flags = change->flags_at ? (int)call->args[change->flags_at] : 0;
	char path[PATH_MAX];

	/* futimens() is utimensat() with no path. */
	if (change->naming == BY_FD || (from_folder && address == 0))
		return (int)call->args[0] < 0 ? -EBADF
		                              : call_open(call, (int)call->args[0], "", true);
	if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
		return -EINVAL;

	int r = call_read_text(call, address, path, sizeof(path));
	if (r < 0 || (!*path && !(flags & AT_EMPTY_PATH)))
		return r < 0 ? r : -ENOENT;
	return call_open(call, from_folder ? (int)call->args[0] : AT_FDCWD, path,
	                 change->naming != BY_LINK && !(flags & AT_SYMLINK_NOFOLLOW));
}

static int make_change(const struct call *call, const struct change *change)
{
	AUTO_CLOSE int fd = open_named(call, change);

	if (fd < 0)
		return fd;
	if (!call_is_waiting(call) || !fd_lies_within(fd, &call->warden->writable))
		return -EACCES;
	return change->apply(call, fd, call->args + (change->naming == BY_FOLDER ? 2 : 1));
}

/* /dev/pts is not granted, as the user's other terminals are there. */
static int open_terminal_peer(const struct call *call)
{
	int master = (int)call->args[0], flags = (int)call->args[2];
	int index = call_describe_fd(call, master, "tty-index", 10);

	if (index < 0)
		return -ENOTTY;
	AUTO_FREE char *path = xformat("/dev/pts/%d", index);
	AUTO_CLOSE int fd =
		fd_open(AT_FDCWD, path, (flags & (O_ACCMODE | O_NONBLOCK)) | O_NOCTTY, 0);
	if (fd < 0)
		return fd;
	/* While we hold it, no other terminal can have its number. */
	if (call_describe_fd(call, master, "tty-index", 10) != index)
		return -EIO;
	return call_return_fd(call, fd, flags & O_CLOEXEC);
}

int files_handle(const struct call *call)
{
	ARRAY_EACH(change, changes) {
		if (change->number == call->number)
			return make_change(call, change);
	}
	return call->number == SYS_ioctl ? open_terminal_peer(call) : CALL_UNKNOWN;
}
