/*
 * The agent connects to the port, and passes the socket. The call then stays open, so that the
 * connection ends when the sandbox is paused or killed.
 *
 * A channel has room for only a few descriptors on their way, and fails beyond that. So connections
 * queue for a turn to ask, and keep it until the agent has answered, even if their owner has left.
 */
#include "sandbox/port.h"

#include <netinet/in.h>

#include "base/alloc.h"
#include "sandbox/admission.h"
#include "sandbox/call_kind.h"
#include "sandbox/tenants.h"

#define TURNS_MAX (FDS_MAX / 2)

/* One for each sandbox that has connections. It may outlast the sandbox. */
struct harbour {
	struct list link, queue;
	char id[SANDBOX_ID_SIZE];
	const struct fleet *fleet; /* only to be compared */
	size_t count, turns;
};

struct port_connection {
	struct list link;
	struct harbour *harbour;
	uint16_t port;
	struct sandbox_waiter waking;
	struct timer turn;
	bool has_turn;
	struct call *call;
	const struct port_ops *ops; /* NULL once closed */
	void *owner;
};

static struct list harbours = LIST_INIT(harbours);

static void on_turn(struct timer *timer);

static void give_turns(struct harbour *harbour)
{
	for (; harbour->turns < TURNS_MAX && !list_empty(&harbour->queue); harbour->turns++) {
		struct port_connection *next =
			CONTAINER_OF(list_shift(&harbour->queue), struct port_connection, link);

		next->has_turn = true;
		timer_start(&next->turn, 0, on_turn);
	}
}

static void end_turn(struct port_connection *connection)
{
	connection->harbour->turns -= TAKE(connection->has_turn, false);
	give_turns(connection->harbour);
}

static void connection_free(struct port_connection *connection)
{
	struct harbour *harbour = connection->harbour;

	call_abandon(connection->call);
	list_remove(&connection->link);
	list_remove(&connection->waking.link);
	timer_stop(&connection->turn);
	end_turn(connection);
	free(connection);
	if (--harbour->count > 0)
		return;
	list_remove(&harbour->link);
	free(harbour);
}

void port_close(struct port_connection *connection)
{
	if (connection->call && connection->has_turn)
		connection->ops = NULL;
	else
		connection_free(connection);
}

static void conclude(struct port_connection *connection, enum port_end end, const struct error *err)
{
	const struct port_ops *ops = connection->ops;
	void *owner = connection->owner;

	connection_free(connection);
	if (ops)
		ops->ended(owner, end, err);
}

static bool is_tcp(int fd)
{
	int type, protocol, listens;
	socklen_t size = sizeof(int);

	return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM &&
	       getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 &&
	       protocol == IPPROTO_TCP &&
	       getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && !listens;
}

static int on_frame(struct call *call, struct frame *frame)
{
	struct port_connection *connection = call->owner;

	if (frame->type != FRAME_STARTED || !connection->has_turn || frame->fds.count != 1 ||
	    !is_tcp(frame->fds.items[0]))
		return -EPROTO;
	end_turn(connection);
	if (connection->ops)
		connection->ops->connected(connection->owner, call->sandbox,
		                           fds_shift(&frame->fds));
	else
		connection_free(connection);
	return 0;
}

static void on_ended(void *owner, const struct call_end *end)
{
	struct port_connection *connection = owner;

	connection->call = NULL;
	conclude(connection, end->failure == CALL_SANDBOX_GONE ? PORT_SANDBOX_GONE : PORT_NOT_OPEN,
	         &end->error);
}

static void on_turn(struct timer *timer)
{
	static const struct call_kind kind = { FRAME_CONNECT, .frame = on_frame };
	static const struct call_ops ops = { .ended = on_ended };
	struct port_connection *connection = CONTAINER_OF(timer, struct port_connection, turn);
	struct sandbox *sandbox = tenants_find_sandbox(connection->harbour->id);
	const struct call_target target = {
		.sandbox = sandbox, .ops = &ops, .owner = connection, .out = &connection->call
	};
	AUTO_BUF struct buf fields = { 0 };
	struct error err = { 0 };

	field_add_number(&fields, FIELD_PORT, connection->port);
	if (!sandbox || sandbox_is_paused(sandbox))
		conclude(connection, PORT_SANDBOX_GONE, &err);
	/* Inside, such a port leads to the host's, which was opened to the sandbox alone. */
	else if (network_has_host_port(&sandbox->fleet->policy->network, connection->port))
		conclude(connection, PORT_NOT_OPEN, &err);
	else if (call_begin(&target, &kind, &fields, &err) < 0)
		conclude(connection, PORT_BUSY, &err);
}

static void join_queue(struct port_connection *connection)
{
	list_append(&connection->harbour->queue, &connection->link);
	give_turns(connection->harbour);
}

static void on_woken(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                     const struct error *err)
{
	struct port_connection *connection = CONTAINER_OF(waiter, struct port_connection, waking);

	if (!err)
		join_queue(connection);
	else if (err->code == -EAGAIN || err->code == HOST_IS_FULL)
		conclude(connection, PORT_BUSY, err);
	else
		conclude(connection, PORT_SANDBOX_GONE, err);
}

static int refuse(const char *whose, size_t most, struct error *err)
{
	return error_set(err, -EBUSY,
	                 "%zu connections are open to the ports of %s, which is the most", most,
	                 whose);
}

static int find_room(const struct port_request *request, struct harbour **out, struct error *err)
{
	const struct sandbox *sandbox = request->sandbox;
	size_t in_server = 0, in_tenant = 0;
	struct harbour *own = NULL;

	LIST_EACH(link, &harbours) {
		struct harbour *harbour = CONTAINER_OF(link, struct harbour, link);

		in_server += harbour->count;
		in_tenant += harbour->fleet == sandbox->fleet ? harbour->count : 0;
		own = strcmp(harbour->id, sandbox->info.id) == 0 ? harbour : own;
	}
	if (own && own->count >= PORT_CONNECTIONS_MAX)
		return refuse("this sandbox", own->count, err);
	if (in_tenant >= request->server_max / 2)
		return refuse("this tenant's sandboxes", in_tenant, err);
	if (in_server >= request->server_max)
		return refuse("this server's sandboxes", in_server, err);
	if (!own) {
		own = NEW(struct harbour);
		own->fleet = sandbox->fleet;
		memcpy(own->id, sandbox->info.id, sizeof(own->id));
		list_init(&own->queue);
		list_append(&harbours, &own->link);
	}
	own->count++;
	*out = own;
	return 0;
}

int port_open(const struct port_request *request, struct port_connection **out, struct error *err)
{
	struct harbour *harbour = NULL;
	int r = find_room(request, &harbour, err);

	if (r < 0)
		return r;
	struct port_connection *connection = NEW(struct port_connection);
	connection->harbour = harbour;
	connection->port = request->port;
	connection->ops = request->ops;
	connection->owner = request->owner;
	connection->waking.done = on_woken;
	if (!sandbox_is_paused(request->sandbox)) {
		join_queue(connection);
	} else if (!sandbox_wake(request->sandbox, &connection->waking)) {
		connection_free(connection);
		return error_set(err, -ESHUTDOWN, "the sandbox is paused");
	}
	*out = connection;
	return 0;
}
