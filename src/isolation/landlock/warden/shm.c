/*
 * libc keeps POSIX semaphores and shared memory in /dev/shm, where the host's are too. So that is
 * not granted, and the few calls that libc makes there are done in a folder of the run's instead.
 * Any other call may proceed, whatever its path has become by then: Landlock still judges it.
 */
#include <limits.h>

#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "isolation/landlock/warden/call.h"

#define PREFIX "/dev/shm/"

struct name {
	char path[sizeof(PREFIX) + NAME_MAX];
};

/* What follows /dev/shm/, if that is all of the path at this address; else NULL. */
static const char *read_name(const struct call *call, uint64_t address, struct name *out)
{
	if (call_read_text(call, address, out->path, sizeof(out->path)) < 0)
		return NULL;

	struct span rest = span_of(out->path);
	return span_take_prefix(&rest, PREFIX) && path_is_plain(rest) && !span_has(rest, '/')
	               ? rest.data
	               : NULL;
}

static int open_object(const struct call *call, uint64_t address, int flags)
{
	const char *name = read_name(call, address, &(struct name){ 0 });

	if (!name)
		return CALL_PROCEED;
	AUTO_CLOSE int fd =
		fd_open(call->warden->shm_fd, name,
	                O_RDWR | O_NOFOLLOW | (flags & (O_CREAT | O_EXCL | O_TRUNC)), 0600);
	return fd < 0 ? fd : call_return_fd(call, fd, flags & O_CLOEXEC);
}

static int link_object(const struct call *call, uint64_t from_address, uint64_t to_address)
{
	const char *from = read_name(call, from_address, &(struct name){ 0 });
	const char *to = from ? read_name(call, to_address, &(struct name){ 0 }) : NULL;

	return to ? sys_result(linkat(call->warden->shm_fd, from, call->warden->shm_fd, to, 0))
	          : CALL_PROCEED;
}

static int unlink_object(const struct call *call, uint64_t address)
{
	const char *name = read_name(call, address, &(struct name){ 0 });

	return name ? sys_result(unlinkat(call->warden->shm_fd, name, 0)) : CALL_PROCEED;
}

int shm_handle(const struct call *call)
{
	const uint64_t *args = call->args;

	switch (call->number) {
#ifdef SYS_open
	case SYS_open:
		return open_object(call, args[0], (int)args[1]);
	case SYS_link:
		return link_object(call, args[0], args[1]);
	case SYS_unlink:
		return unlink_object(call, args[0]);
#endif
	case SYS_openat:
		return open_object(call, args[1], (int)args[2]);
	case SYS_linkat:
		return link_object(call, args[1], args[3]);
	case SYS_unlinkat:
		return unlink_object(call, args[1]);
	default:
		return CALL_UNKNOWN;
	}
}
