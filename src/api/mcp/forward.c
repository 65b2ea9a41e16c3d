/* expose_port. With no server to be reached through, a port of the host's loopback leads inside. */
#include <stdio.h>
#include <sys/socket.h>

#include "api/mcp/tools.h"
#include "base/alloc.h"
#include "base/duplex.h"
#include "base/fd.h"
#include "http/listener.h"
#include "sandbox/port.h"

#define FORWARDS_MAX 16

struct forward {
	struct watch watch;
	struct fleet *fleet;
	char sandbox_id[SANDBOX_ID_SIZE];
	uint16_t port, host_port;
};

struct visit {
	struct list link;
	struct port_connection *connection;
	struct duplex duplex;
};

static struct forward forwards[FORWARDS_MAX];
static struct list visits = LIST_INIT(visits);

static void visit_free(struct visit *visit)
{
	list_remove(&visit->link);
	if (visit->connection)
		port_close(visit->connection);
	duplex_done(&visit->duplex);
	free(visit);
}

static void on_carried(struct duplex *duplex)
{
	visit_free(CONTAINER_OF(duplex, struct visit, duplex));
}

static void on_connected(void *owner, const struct sandbox *sandbox, int fd)
{
	fd_set_nonblocking(fd);
	duplex_join(&((struct visit *)owner)->duplex, fd, on_carried);
}

static void on_ended(void *owner, enum port_end end, const struct error *err)
{
	((struct visit *)owner)->connection = NULL;
	visit_free(owner);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	static const struct port_ops ops = { on_connected, on_ended };
	struct forward *forward = CONTAINER_OF(watch, struct forward, watch);
	struct sandbox *sandbox = fleet_find_any(forward->fleet, forward->sandbox_id);
	AUTO_CLOSE int fd = -1;
	AUTO_FREE struct visit *visit = NEW(struct visit);
	struct error err;

	if (!sandbox) {
		watch_close(watch);
		return;
	}
	fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd < 0 ||
	    port_open(&(struct port_request){ sandbox, forward->port,
	                                      (size_t)2 * PORT_CONNECTIONS_MAX, &ops, visit },
	              &visit->connection, &err) < 0)
		return;
	duplex_hold(&visit->duplex, TAKE_FD(fd));
	list_append(&visits, &TAKE_PTR(visit)->link);
}

/* Returns the host's port. */
static int open_forward(const struct mcp_call *call, uint16_t port, struct error *err)
{
	struct forward *unused = NULL;
	struct listener listener;

	ARRAY_EACH(forward, forwards) {
		if (watch_active(&forward->watch) &&
		    !fleet_find_any(forward->fleet, forward->sandbox_id))
			watch_close(&forward->watch);
		if (!watch_active(&forward->watch))
			unused = forward;
		else if (forward->port == port &&
		         strcmp(forward->sandbox_id, call->sandbox_id) == 0)
			return forward->host_port;
	}
	if (!unused)
		return error_set(err, -EBUSY,
		                 "%d ports are exposed, which is the most; use one of them",
		                 FORWARDS_MAX);
	if (listener_open(&listener, "127.0.0.1:0", err) < 0)
		return err->code;
	fd_close(&listener.twin_fd);
	*unused = (struct forward){ .fleet = call->client.fleet,
		                    .port = port,
		                    .host_port = listener.port };
	snprintf(unused->sandbox_id, sizeof(unused->sandbox_id), "%s", call->sandbox_id);
	watch_start(&unused->watch, listener.fd, EPOLLIN, on_connection);
	return listener.port;
}

void tool_expose_port(struct mcp_call *call, struct sandbox *sandbox)
{
	uint16_t port = (uint16_t)tool_number(call, "port", 0);
	struct error err;
	int r;

	if (call->client.domain)
		tool_say(call, "%s://%u-%s.%s/", call->client.is_secure ? "https" : "http", port,
		         call->sandbox_id, call->client.domain);
	else if ((r = open_forward(call, port, &err)) < 0)
		tool_fail(call, "%s", err.text);
	else
		tool_say(call, "http://127.0.0.1:%d/", r);
}

void forwards_done(void)
{
	while (!list_empty(&visits))
		visit_free(CONTAINER_OF(list_shift(&visits), struct visit, link));
	ARRAY_EACH(forward, forwards)
		watch_close(&forward->watch);
}
