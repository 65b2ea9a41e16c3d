/* Connects to a port of the sandbox's loopback, and hands the socket to the host. */
#include <netinet/in.h>
#include <poll.h>

#include "agent/requests.h"
#include "base/fd.h"

/* On loopback a refusal is known at once. Only a full backlog leaves it pending. */
static int connect_to(const struct sockaddr *address, socklen_t size)
{
	AUTO_CLOSE int fd =
		socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct pollfd state = { .fd = fd, .events = POLLOUT };

	if (fd < 0 || (connect(fd, address, size) < 0 && errno != EINPROGRESS))
		return last_errno();
	return poll(&state, 1, 10) > 0 && state.revents & POLLERR ? -ECONNREFUSED : TAKE_FD(fd);
}

static void on_lost(void *owner)
{
}

void port_connect(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { refuse_frames, NULL, on_lost };
	uint16_t port = htons((uint16_t)field_number(request->body, FIELD_PORT, 0));
	const struct sockaddr_in v4 = { AF_INET, port, { htonl(INADDR_LOOPBACK) } };
	const struct sockaddr_in6 v6 = { AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int fd = connect_to((const struct sockaddr *)&v4, sizeof(v4));

	/* A server told to listen on "localhost" may have taken only ::1. */
	if (fd < 0)
		fd = connect_to((const struct sockaddr *)&v6, sizeof(v6));
	if (fd < 0) {
		stream_fail(stream,
		            &(struct error){ -ECONNREFUSED, "nothing listens on that port" });
		return;
	}
	stream_send_fd(stream, FRAME_STARTED, SPAN(""), fd);
	/* The stream lasts until the host leaves it, and so tells the host of a pause. */
	stream_bind(stream, &ops, NULL);
}
