#include "isolation/landlock/warden/call.h"

#include <limits.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"

#define SMALLEST_PAGE (4 * KIB)

int call_receive(const struct warden *warden, struct call *out)
{
	struct seccomp_notif notice = { 0 };

	if (ioctl(warden->calls_fd, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
		return last_errno();
	*out = (struct call){ warden, notice.id, (pid_t)notice.pid, notice.data.nr };
	memcpy(out->args, notice.data.args, sizeof(out->args));
	return 0;
}

void call_answer(const struct call *call, int result)
{
	struct seccomp_notif_resp answer = { .id = call->id };

	if (result == CALL_ANSWERED)
		return;
	if (result == CALL_PROCEED)
		answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
	else if (result < 0)
		answer.error = result == CALL_UNKNOWN ? -ENOSYS : result;
	else
		answer.val = result;
	ioctl(call->warden->calls_fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

bool call_is_waiting(const struct call *call)
{
	return ioctl(call->warden->calls_fd, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

/* Our Landlock domain ensures that, should the id have been reused, it is still a guest's. */
int call_read(const struct call *call, uint64_t address, void *out, size_t size)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): it points into another process. */
	const struct iovec ours = { out, size }, theirs = { (void *)(uintptr_t)address, size };
	ssize_t len = process_vm_readv(call->thread, &ours, 1, &theirs, 1, 0);

	return len < 0 ? last_errno() : (size_t)len == size ? 0 : -EFAULT;
}

int call_read_text(const struct call *call, uint64_t address, char *out, size_t size)
{
	/* A page at a time, as the next may not be mapped. */
	for (size_t done = 0, len; done < size; done += len) {
		len = MIN(size - done, SMALLEST_PAGE - (address + done) % SMALLEST_PAGE);

		int r = call_read(call, address + done, out + done, len);
		if (r < 0 || memchr(out + done, '\0', len))
			return r;
	}
	return -ENAMETOOLONG;
}

int call_open(const struct call *call, int dir_fd, const char *path, bool follow)
{
	struct span rest = span_of(path);
	int flags = O_PATH | (follow ? 0 : O_NOFOLLOW);

	/* libc changes a file that it has opened by such a name, which to us would mean our own. */
	if (span_take_prefix(&rest, "/proc/self/") ||
	    span_take_prefix(&rest, "/proc/thread-self/")) {
		AUTO_FREE char *theirs = xformat("/proc/%d/%s", call->thread, rest.data);

		return fd_open(AT_FDCWD, theirs, flags, 0);
	}
	if (path[0] == '/')
		return fd_open(AT_FDCWD, path, flags, 0);

	AUTO_FREE char *start = dir_fd == AT_FDCWD
	                                ? xformat("/proc/%d/cwd", call->thread)
	                                : xformat("/proc/%d/fd/%d", call->thread, dir_fd);
	AUTO_CLOSE int start_fd = fd_open(AT_FDCWD, start, O_PATH, 0);
	if (start_fd < 0)
		return start_fd == -ENOENT ? -EBADF : start_fd;
	return *path ? fd_open(start_fd, path, flags, 0) : TAKE_FD(start_fd);
}

int call_describe_fd(const struct call *call, int fd, const char *key, int base)
{
	AUTO_FREE char *path = xformat("/proc/%d/fdinfo/%d", call->thread, fd);
	AUTO_FREE char *line = xformat("\n%s:", key);
	AUTO_BUF struct buf text = { 0 };

	if (file_read(AT_FDCWD, path, &text, 64 * KIB) < 0)
		return -EBADF;

	const char *found = strstr(buf_string(&text), line);
	return found ? (int)strtol(found + strlen(line), NULL, base) : -EINVAL;
}

static int add_fd(const struct call *call, unsigned flags, int theirs, int fd, bool close_on_exec)
{
	const struct seccomp_notif_addfd request = { call->id, flags, fd, theirs,
		                                     close_on_exec ? O_CLOEXEC : 0 };

	return sys_result(ioctl(call->warden->calls_fd, SECCOMP_IOCTL_NOTIF_ADDFD, &request));
}

int call_return_fd(const struct call *call, int fd, bool close_on_exec)
{
	int r = add_fd(call, SECCOMP_ADDFD_FLAG_SEND, 0, fd, close_on_exec);

	return r < 0 ? r : CALL_ANSWERED;
}

int call_replace_fd(const struct call *call, int theirs, int fd, bool close_on_exec)
{
	int r = add_fd(call, SECCOMP_ADDFD_FLAG_SETFD, theirs, fd, close_on_exec);

	return MIN(r, 0);
}

struct fd_name fd_name(int fd)
{
	struct fd_name name;

	snprintf(name.text, sizeof(name.text), "/proc/self/fd/%d", fd);
	return name;
}

bool fd_lies_within(int fd, const struct strv *paths)
{
	char real[PATH_MAX];
	ssize_t len = readlink(fd_name(fd).text, real, sizeof(real) - 1);

	real[MAX(len, 0)] = '\0';
	for (size_t i = 0; i < paths->count; i++)
		if (real[0] == '/' && path_within(real, paths->items[i]))
			return true;
	return false;
}
