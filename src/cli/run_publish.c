#include "cli/run_publish.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/pump.h"

#define CONNECTIONS_MAX 256

struct connection {
	struct list link;
	struct run_publish *publish;
	struct stream *stream; /* until the agent has answered */
	struct watch outer, inner;
	struct pump inward, outward;
	struct timer again;
};

static void connection_free(struct connection *connection)
{
	connection->publish->count--;
	list_remove(&connection->link);
	stream_close(connection->stream);
	watch_close(&connection->outer);
	watch_close(&connection->inner);
	pump_done(&connection->inward);
	pump_done(&connection->outward);
	timer_stop(&connection->again);
	free(connection);
}

static int carry_one_way(struct pump *pump, int from, int to)
{
	int r = pump_run(pump, from, to, &(uint64_t){ UNLIMITED });

	if (r == PUMP_ENDED)
		shutdown(to, SHUT_WR);
	return r;
}

static void on_again(struct timer *timer);

static void carry(struct connection *connection)
{
	int in = carry_one_way(&connection->inward, connection->outer.fd, connection->inner.fd);
	int out = carry_one_way(&connection->outward, connection->inner.fd, connection->outer.fd);

	if (in < 0 || out < 0 || (in == PUMP_ENDED && out == PUMP_ENDED))
		connection_free(connection);
	else if (in == PUMP_YIELDED || out == PUMP_YIELDED)
		timer_start(&connection->again, 0, on_again);
}

static void on_again(struct timer *timer)
{
	carry(CONTAINER_OF(timer, struct connection, again));
}

static void on_outer(struct watch *watch, uint32_t events)
{
	carry(CONTAINER_OF(watch, struct connection, outer));
}

static void on_inner(struct watch *watch, uint32_t events)
{
	carry(CONTAINER_OF(watch, struct connection, inner));
}

static int on_frame(void *owner, struct frame *frame)
{
	const uint32_t edges = EPOLLIN | EPOLLOUT | EPOLLET;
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
	watch_start(&connection->inner, TAKE_FD(fd), edges, on_inner);
	watch_set(&connection->outer, edges);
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
	watch_start(&connection->outer, TAKE_FD(fd), 0, on_outer);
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
