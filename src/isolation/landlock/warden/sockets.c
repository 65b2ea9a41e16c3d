/*
 * The warden makes every socket that a guest asks for, and keeps a copy until it is connected or
 * listens. It has no other way to act on one: containers forbid pidfd_getfd().
 */
#include "base/fd.h"
#include "base/linux.h"
#include "isolation/landlock/warden/connect.h"
#include "isolation/landlock/warden/listeners.h"

/* We do not learn when a guest closes one, so the oldest makes room. */
#define UNUSED_MAX 512
#define TYPE_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

static struct unused {
	uint64_t made; /* 0 for a free slot */
	ino_t inode;
	int family, type, fd;
} unused[UNUSED_MAX];

static void forget(struct unused *socket)
{
	if (socket->made)
		fd_close(&socket->fd);
	*socket = (struct unused){ 0 };
}

static int make_socket(const struct call *call)
{
	static uint64_t count;
	int family = (int)call->args[0], type = (int)call->args[1], protocol = (int)call->args[2];
	struct unused *oldest = unused;
	struct stat st;

	if (family != AF_UNIX && family != AF_INET)
		return -EAFNOSUPPORT;
	if (family == AF_INET &&
	    ((type & ~TYPE_FLAGS) != SOCK_STREAM || (protocol != 0 && protocol != IPPROTO_TCP)))
		return -EPROTONOSUPPORT;

	AUTO_CLOSE int fd = confined_socket(family, type);
	if (fd < 0 || fstat(fd, &st) < 0)
		return fd < 0 ? fd : last_errno();

	int r = call_return_fd(call, fd, type & SOCK_CLOEXEC);
	ARRAY_EACH(socket, unused)
		oldest = socket->made < oldest->made ? socket : oldest;
	forget(oldest);
	*oldest = (struct unused){ ++count, st.st_ino, family, type & ~TYPE_FLAGS, TAKE_FD(fd) };
	return r;
}

/* `*out` is NULL for a socket that is in use, or that came from accept() or socketpair(). */
static int find_socket(const struct call *call, struct unused **out)
{
	AUTO_CLOSE int fd =
		(int)call->args[0] < 0 ? -EBADF : call_open(call, (int)call->args[0], "", true);
	struct stat st;

	*out = NULL;
	if (fd < 0)
		return fd;
	if (fstat(fd, &st) < 0 || !S_ISSOCK(st.st_mode))
		return -ENOTSOCK;
	ARRAY_EACH(socket, unused)
		*out = socket->made && socket->inode == st.st_ino ? socket : *out;
	return 0;
}

static int listen_locally(const struct call *call, int fd)
{
	union address address = { .room = "" };
	socklen_t size = sizeof(struct sockaddr_storage);
	struct stat st;

	if (getsockname(fd, &address.any, &size) < 0 || listen(fd, (int)call->args[1]) < 0)
		return last_errno();
	if (abstract_name(&address, size).len > 0) {
		listeners_add_abstract(abstract_name(&address, size));
		return 0;
	}
	AUTO_CLOSE int file_fd = call_open(
		call, AT_FDCWD, address.room + offsetof(struct sockaddr_un, sun_path), false);
	if (file_fd >= 0 && fstat(file_fd, &st) == 0)
		listeners_add_file(&st);
	return 0;
}

static int start_listening(const struct call *call, struct unused *socket)
{
	int r = socket->family == AF_UNIX ? listen_locally(call, socket->fd) : CALL_PROCEED;

	if (r == CALL_PROCEED)
		listeners_add_tcp(socket->inode);
	if (r == 0 || r == CALL_PROCEED)
		forget(socket);
	return r;
}

static int start_connecting(const struct call *call, struct unused *socket)
{
	int r = connect_for(call, socket->family, socket->type, TAKE_FD(socket->fd));

	if (r == 0 || r == -EINPROGRESS)
		forget(socket);
	return CALL_ANSWERED;
}

/* bind() and listen() are safe with any socket that a guest can have, so they may proceed. */
int sockets_handle(const struct call *call)
{
	struct unused *socket;

	if (call->number == SYS_socket)
		return make_socket(call);
	if (call->number != SYS_bind && call->number != SYS_listen && call->number != SYS_connect)
		return CALL_UNKNOWN;

	int r = find_socket(call, &socket);
	if (r < 0)
		return r;
	if (call->number == SYS_connect)
		return socket ? start_connecting(call, socket) : -EISCONN;
	if (socket && call->number == SYS_listen)
		return start_listening(call, socket);
	/* Our copy would keep the port taken after the guest had closed its own. */
	if (socket && socket->family == AF_INET)
		fd_close(&socket->fd);
	return CALL_PROCEED;
}
