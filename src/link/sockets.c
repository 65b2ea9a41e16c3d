#include "link/sockets.h"

#include <netinet/tcp.h>
#include <poll.h>

#include "base/fd.h"

#define PAIR_WITHIN_MS 2000
/* Left to itself a buffer grows to megabytes, which would come out of a VMM's allowance. */
#define BUFFER_BYTES (128 * KIB)

static void tune(int fd)
{
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ BUFFER_BYTES }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ BUFFER_BYTES }, sizeof(int));
}

int tunnel_dial(const union socket_address *to, int type)
{
	AUTO_CLOSE int fd = socket(to->any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd >= 0 && type == SOCK_STREAM)
		tune(fd);
	if (fd < 0 || (connect(fd, &to->any, sizeof(*to)) < 0 && errno != EINPROGRESS))
		return last_errno();
	return TAKE_FD(fd);
}

union socket_address tunnel_loopback(uint16_t port)
{
	return (union socket_address){ .v4 = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } } };
}

static bool find_address(int fd, union socket_address *out)
{
	return getsockname(fd, &out->any, &(socklen_t){ sizeof(*out) }) == 0;
}

static int listen_on_loopback(union socket_address *at)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	*at = tunnel_loopback(0);
	if (fd < 0 || bind(fd, &at->any, sizeof(at->v4)) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    !find_address(fd, at))
		return last_errno();
	return TAKE_FD(fd);
}

/* Others can connect to the listener too, such as a guest through its pilot. Those are dropped. */
static int accept_from(int listener_fd, const union socket_address *wanted)
{
	struct pollfd state = { .fd = listener_fd, .events = POLLIN };

	while (poll(&state, 1, PAIR_WITHIN_MS) > 0) {
		union socket_address peer = tunnel_loopback(0);
		AUTO_CLOSE int fd = accept4(listener_fd, &peer.any, &(socklen_t){ sizeof(peer) },
		                            SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (fd < 0)
			return last_errno();
		if (peer.v4.sin_port == wanted->v4.sin_port &&
		    peer.v4.sin_addr.s_addr == wanted->v4.sin_addr.s_addr)
			return TAKE_FD(fd);
	}
	return -ETIMEDOUT;
}

int tunnel_make_pair(void *owner, int *a, int *b)
{
	static union socket_address at;
	static int listener_fd = -1;
	union socket_address from = tunnel_loopback(0);

	if (listener_fd < 0 && (listener_fd = listen_on_loopback(&at)) < 0)
		return listener_fd;

	AUTO_CLOSE int fd = tunnel_dial(&at, SOCK_STREAM);
	int r = fd < 0                    ? fd
	        : find_address(fd, &from) ? accept_from(listener_fd, &from)
	                                  : last_errno();
	if (r < 0) {
		/* Its port may be one that the capture turns to the gateway. */
		fd_close(&listener_fd);
		return r;
	}
	*a = TAKE_FD(fd);
	*b = r;
	return 0;
}
