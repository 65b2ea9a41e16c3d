#include "cli/run_publish.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/alloc.h"
#include "base/duplex.h"
#include "base/fd.h"

#define CONNECTIONS_MAX 256

struct connection {
	struct list link;
	struct run_publish *publish;
	struct stream *stream; /* until the agent has answered */
	struct duplex duplex;
};

static void connection_free(struct connection *connection)
{
	connection->publish->count--;
	list_remove(&connection->link);
	stream_close(connection->stream);
	duplex_done(&connection->duplex);
	free(connection);
}

static void on_ended(struct duplex *duplex)
{
	connection_free(CONTAINER_OF(duplex, struct connection, duplex));
}

static int on_frame(void *owner, struct frame *frame)
{
	struct connection *connection = owner;
	AUTO_CLOSE int fd = fds_shift(&frame->fds);

	if (frame->type == FRAME_DONE) {
		connection_free(connection);
		return 0;
	}
	/* It came from the agent, so it might be anything. */
	if (frame->type != FRAME_STARTED || fd_set_nonblocking(fd) < 0 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0)
		return -EPROTO;
	stream_close(TAKE_PTR(connection->stream));
	duplex_join(&connection->duplex, TAKE_FD(fd), on_ended);
	return 0;
}

static void on_lost(void *owner)
{
	((struct connection *)owner)->stream = NULL;
	connection_free(owner);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	struct published_listener *listener = CONTAINER_OF(watch, struct published_listener, watch);
	struct run_publish *publish = listener->publish;
	AUTO_CLOSE int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	AUTO_BUF struct buf fields = { 0 };

	if (fd < 0 || publish->count == CONNECTIONS_MAX)
		return;
	struct connection *connection = NEW(struct connection);
	connection->publish = publish;
	publish->count++;
	list_append(&publish->connections, &connection->link);
	duplex_hold(&connection->duplex, TAKE_FD(fd));
	field_add_number(&fields, FIELD_PORT, listener->port);
	connection->stream = stream_open(publish->channel, FRAME_CONNECT, buf_span(&fields), NULL,
	                                 &ops, connection);
	if (!connection->stream)
		connection_free(connection);
}

int run_publish_add(struct run_publish *publish, const struct published_port *ports,
                    struct error *err)
{
	const struct sockaddr_in address = { AF_INET,
		                             htons(ports->host_port),
		                             { htonl(INADDR_LOOPBACK) } };
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return error_errno(
			err, "choose another port, with %sHOSTPORT:%u; cannot listen on %u",
			publish->channel ? "" : "--publish ", ports->port, ports->host_port);

	struct published_listener *listener = &publish->listeners[publish->listener_count++];
	*listener = (struct published_listener){ publish, .port = ports->port };
	watch_start(&listener->watch, TAKE_FD(fd), publish->channel ? EPOLLIN : 0, on_connection);
	return 0;
}

int run_publish_init(struct run_publish *publish, const struct policy *policy, struct error *err)
{
	int r = 0;

	list_init(&publish->connections);
	for (size_t i = 0; r == 0 && i < policy->published_count; i++)
		r = run_publish_add(publish, &policy->published[i], err);
	return r;
}

void run_publish_start(struct run_publish *publish, struct channel *channel)
{
	publish->channel = channel;
	ARRAY_EACH(listener, publish->listeners)
		watch_set(&listener->watch, EPOLLIN);
}

void run_publish_done(struct run_publish *publish)
{
	ARRAY_EACH(listener, publish->listeners)
		watch_close(&listener->watch);
	while (publish->count > 0)
		connection_free(
			CONTAINER_OF(list_shift(&publish->connections), struct connection, link));
}
