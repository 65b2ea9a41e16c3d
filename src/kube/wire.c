#include "kube/wire.h"

#include <netdb.h>

#include "base/alloc.h"
#include "http/side.h"

/* Load balancers forget a quiet connection, some without a word. */
#define IDLE_FOR_MS 30000
#define CONNECT_WITHIN_MS 3000
#define BODY_MAX (128 * MIB)

struct kube_wire {
	struct list link;
	struct kube_wires *wires;
	struct side server;
	struct http_parser parser;
	struct buf body;
	struct timer wakeup, deadline;
	bool is_connected, is_secure, in_body;
	int dial_error;
	const struct kube_wire_ops *ops; /* NULL while it is idle */
	void *owner;
};

static int look_up(const struct kube_login *login, struct kube_addresses *out)
{
	struct addrinfo *found = NULL;
	int r = getaddrinfo(login->host, login->port,
	                    &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);

	out->count = 0;
	for (struct addrinfo *at = found; at && out->count < KUBE_ADDRESSES_MAX; at = at->ai_next)
		memcpy(&out->items[out->count++], at->ai_addr,
		       MIN(at->ai_addrlen, sizeof(out->items[0])));
	if (found)
		freeaddrinfo(found);
	return r;
}

static void run_lookup(struct job *job)
{
	struct kube_wires *wires = CONTAINER_OF(job, struct kube_wires, lookup);

	look_up(wires->login, &wires->fresh);
}

static void on_looked_up(struct job *job)
{
	struct kube_wires *wires = CONTAINER_OF(job, struct kube_wires, lookup);

	wires->is_looking_up = false;
	if (wires->fresh.count > 0)
		wires->addresses = wires->fresh;
}

static void note_failure(struct kube_wires *wires)
{
	if (++wires->failures % wires->addresses.count == 0 && !TAKE(wires->is_looking_up, true))
		worker_submit(wires->worker, &wires->lookup);
}

int kube_wires_init(struct kube_wires *wires, struct kube_login *login, struct error *err)
{
	*wires =
		(struct kube_wires){ login, .lookup = { .run = run_lookup, .done = on_looked_up } };
	list_init(&wires->idle);

	int r = look_up(login, &wires->addresses);
	if (wires->addresses.count == 0)
		return error_set(err, -ENETDOWN, "cannot look up the Kubernetes API server, %s: %s",
		                 login->host, gai_strerror(r));
	r = worker_new(&wires->worker);
	return r < 0 ? error_sys(err, r, "cannot start a thread") : 0;
}

void kube_wires_drop_idle(struct kube_wires *wires)
{
	while (!list_empty(&wires->idle))
		kube_wire_close(CONTAINER_OF(list_shift(&wires->idle), struct kube_wire, link));
}

void kube_wires_done(struct kube_wires *wires)
{
	if (!wires->worker)
		return;
	kube_wires_drop_idle(wires);
	worker_free(wires->worker);
}

void kube_wire_close(struct kube_wire *wire)
{
	if (!wire)
		return;
	list_remove(&wire->link);
	side_close(&wire->server);
	http_parser_done(&wire->parser);
	buf_done(&wire->body);
	timer_stop(&wire->wakeup);
	timer_stop(&wire->deadline);
	free(wire);
}

static void fail(struct kube_wire *wire, const struct error *err)
{
	const struct kube_wire_ops *ops = wire->ops;
	void *owner = wire->owner;

	if (!wire->is_secure)
		note_failure(wire->wires);
	kube_wire_close(wire);
	if (ops)
		ops->ended(owner, NULL, SPAN(""), err);
}

static void on_deadline(struct timer *timer)
{
	fail(CONTAINER_OF(timer, struct kube_wire, deadline),
	     &(struct error){ -ETIMEDOUT, "it does not take connections" });
}

/* Only once the owner has heard, so that the head lasts while it looks. */
static void conclude(struct kube_wire *wire)
{
	const struct http_request *head = &wire->parser.request;

	TAKE_PTR(wire->ops)->ended(wire->owner, head, buf_span(&wire->body), NULL);
	/* A client certificate that has been replaced would go on being used. */
	if (!head->keep_alive || wire->server.ended || head->status == 401) {
		kube_wire_close(wire);
		return;
	}
	wire->in_body = false;
	buf_done(&wire->body);
	list_append(&wire->wires->idle, &wire->link);
	timer_start(&wire->deadline, IDLE_FOR_MS, on_deadline);
}

/* 0 at the end of the response. */
static int read_response(struct kube_wire *wire, struct error *err)
{
	struct span in = buf_span(&wire->server.in);
	int r = wire->in_body ? 0 : http_parse_head(&wire->parser, &in, err);

	wire->in_body = r == 0;
	if (wire->in_body)
		r = http_parse_body(&wire->parser, &in, &wire->body, err);
	buf_consume(&wire->server.in, buf_len(&wire->server.in) - in.len);
	if (wire->in_body && !wire->ops->body(wire->owner, &wire->parser.request, &wire->body))
		return error_set(err, -ECANCELED, "its answer was of no further use");
	if (buf_len(&wire->body) > BODY_MAX)
		return error_set(err, -EMSGSIZE, "its answer is larger than 128M");
	return r == -EAGAIN && wire->server.ended
	               ? error_set(err, -EPIPE, "it closed the connection")
	               : r;
}

static int establish(struct kube_wire *wire, struct error *err)
{
	int r = wire->dial_error;

	if (r == 0 && !wire->is_connected && !wire->server.writable)
		return -EAGAIN;
	if (r == 0 && !TAKE(wire->is_connected, true))
		r = socket_dial_result(wire->server.watch.fd);
	if (r < 0)
		return error_set(err, r == -EAGAIN ? -EIO : r, "%s", strerror(-r));
	if ((r = side_handshake(&wire->server, err)) <= 0)
		return r ?: -EAGAIN;
	wire->is_secure = true;
	timer_stop(&wire->deadline);
	return 0;
}

static void on_wakeup(struct timer *timer);

static void on_stirred(struct side *server)
{
	struct kube_wire *wire = CONTAINER_OF(server, struct kube_wire, server);
	struct error err = { -EPIPE };
	int r = wire->is_secure ? 0 : establish(wire, &err);

	if (r == 0) {
		side_flush(server);
		side_fill(server);
		if (wire->ops)
			r = read_response(wire, &err);
		else
			r = server->ended || buf_len(&server->in) > 0 ? -EPIPE : -EAGAIN;
	}
	if (r == 0)
		conclude(wire);
	else if (r != -EAGAIN)
		fail(wire, &err);
	else if (wire->is_secure && server->readable)
		timer_start(&wire->wakeup, 0, on_wakeup);
}

static void on_wakeup(struct timer *timer)
{
	on_stirred(&CONTAINER_OF(timer, struct kube_wire, wakeup)->server);
}

static struct kube_wire *dial(struct kube_wires *wires)
{
	struct kube_wire *wire = NEW(struct kube_wire);
	int fd = socket_dial_address(
		&wires->addresses.items[wires->failures % wires->addresses.count]);
	SSL *tls = fd < 0 ? NULL : kube_login_start_tls(wires->login);

	wire->wires = wires;
	wire->dial_error = fd < 0 ? fd : tls ? 0 : -ENOMEM;
	http_parser_init_for(&wire->parser, HTTP_READING_REPLIES);
	if (fd >= 0)
		side_open(&wire->server, fd, on_stirred);
	if (tls)
		side_start_tls(&wire->server, tls);
	timer_start(&wire->deadline, CONNECT_WITHIN_MS, on_deadline);
	return wire;
}

struct kube_wire *kube_wire_send(struct kube_wires *wires, struct span request,
                                 const struct kube_wire_ops *ops, void *owner)
{
	struct kube_wire *wire = list_empty(&wires->idle)
	                                 ? dial(wires)
	                                 : CONTAINER_OF(wires->idle.prev, struct kube_wire, link);

	list_remove(&wire->link);
	if (wire->is_secure)
		timer_stop(&wire->deadline);
	wire->ops = ops;
	wire->owner = owner;
	buf_add(&wire->server.out, request);
	timer_start(&wire->wakeup, 0, on_wakeup);
	return wire;
}
