/*
 * Each connection is its own exchange. All of its progress is made in advance(), which runs from
 * the loop: for an event of its socket, or from a timer that the calls below start. So those calls
 * only change state, and what they write in one turn of the loop leaves in one packet.
 * The socket is watched by edges, so advance() comes back by itself while there is more to read.
 */
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/socket.h"
#include "http/certificate.h"
#include "http/connection.h"

#define HEAD_WITHIN_MS 30000
#define SILENCE_MS 300000
/* Clients reuse a connection for up to 610 s. */
#define IDLE_MS 650000
/* A client that is still sending would get a reset, and never read why it was refused. */
#define LINGER_MS 10000
#define ACCEPT_AGAIN_MS 100

struct door {
	struct watch watch;
	struct timer again;
	struct http_server *server;
};

struct http_server {
	struct door doors[2];
	struct certificate *certificate;
	http_handler *handler;
	void *context;
	struct list connections;
	struct list idle; /* those between requests, the longest so first */
	/* Those that no handler has, and whose client owes a head, a read or a close. Likewise. */
	struct list stalled;
	size_t count, stalled_count;
};

struct http_tally http_tally;

static void advance(struct http_exchange *exchange);

static void tell_closed(struct http_exchange *exchange)
{
	const struct http_exchange_ops *ops = TAKE_PTR(exchange->ops);

	if (ops)
		ops->closed(exchange->owner);
}

static void set_stalled(struct http_exchange *exchange, bool is_stalled)
{
	struct http_server *server = exchange->server;

	server->stalled_count -= exchange->stalled_member.next != NULL;
	list_remove(&exchange->stalled_member);
	server->stalled_count += is_stalled;
	if (is_stalled)
		list_append(&server->stalled, &exchange->stalled_member);
}

static void close_connection(struct http_exchange *exchange)
{
	tell_closed(exchange);
	exchange->server->count--;
	http_tally.connections--;
	list_remove(&exchange->member);
	list_remove(&exchange->idle_member);
	set_stalled(exchange, false);
	splice_end(exchange);
	side_close(&exchange->side);
	timer_stop(&exchange->wakeup);
	timer_stop(&exchange->deadline);
	http_parser_done(&exchange->parser);
	buf_done(&exchange->extra_headers);
	free(exchange);
}

static void on_deadline(struct timer *timer)
{
	close_connection(CONTAINER_OF(timer, struct http_exchange, deadline));
}

static void on_wakeup(struct timer *timer)
{
	advance(CONTAINER_OF(timer, struct http_exchange, wakeup));
}

void connection_wake(struct http_exchange *exchange)
{
	if (!timer_active(&exchange->wakeup))
		timer_start(&exchange->wakeup, 0, on_wakeup);
}

const struct http_request *http_request(const struct http_exchange *exchange)
{
	return &exchange->parser.request;
}

bool http_is_secure(const struct http_exchange *exchange)
{
	return exchange->side.tls != NULL;
}

void http_bind(struct http_exchange *exchange, const struct http_exchange_ops *ops, void *owner)
{
	exchange->ops = ops;
	exchange->owner = owner;
}

void http_pause_body(struct http_exchange *exchange, bool paused)
{
	if (TAKE(exchange->body_paused, paused) != paused)
		connection_wake(exchange);
}

/* Is all that remains for a client in good standing to take its response? */
static bool is_delivering(const struct http_exchange *exchange)
{
	return exchange->writing == WRITING_DONE &&
	       (exchange->reading == READING_PAUSED ||
	        (exchange->is_tunnel && buf_len(&exchange->side.out) > 0));
}

void connection_expect_body(struct http_exchange *exchange)
{
	timer_start(&exchange->deadline, SILENCE_MS, on_deadline);
}

void connection_end_response(struct http_exchange *exchange)
{
	splice_end(exchange);
	exchange->writing = WRITING_DONE;
	exchange->ops = NULL;
	exchange->body_paused = false;
	set_stalled(exchange, true);
	timer_start(&exchange->deadline, is_delivering(exchange) ? SILENCE_MS : LINGER_MS,
	            on_deadline);
	connection_wake(exchange);
}

static void refuse(struct http_exchange *exchange, const struct error *err)
{
	bool answerable = exchange->writing == WRITING_NOTHING;

	tell_closed(exchange);
	exchange->reading = READING_NO_MORE;
	if (answerable)
		http_respond_error(exchange, err->code == -E2BIG ? 431 : 400, "%s", err->text);
	else
		http_abort(exchange);
}

static int read_head(struct http_exchange *exchange, struct span *in, struct error *err)
{
	if (in->len > 0 && !TAKE(exchange->head_begun, true)) {
		list_remove(&exchange->idle_member);
		set_stalled(exchange, true);
		timer_start(&exchange->deadline, HEAD_WITHIN_MS, on_deadline);
	}

	int r = http_parse_head(&exchange->parser, in, err);
	if (r < 0)
		return r;
	exchange->reading = READING_BODY;
	set_stalled(exchange, false);
	timer_stop(&exchange->deadline);
	exchange->server->handler(exchange->server->context, exchange);
	if (span_is_nocase(http_header(http_request(exchange), "Expect"), "100-continue")) {
		if (exchange->writing == WRITING_NOTHING)
			buf_add(&exchange->side.out, SPAN("HTTP/1.1 100 Continue\r\n\r\n"));
		else if (exchange->writing == WRITING_DONE)
			exchange->reading = READING_NO_MORE;
	}
	return 0;
}

static int read_body(struct http_exchange *exchange, struct span *in, struct error *err)
{
	AUTO_BUF struct buf room = { 0 };
	struct span piece;
	int r = http_take_body(&exchange->parser, in, &room, &piece, err);

	if (r < 0 && r != -EAGAIN)
		return r;
	if (r == 0) {
		exchange->reading = READING_PAUSED;
		if (exchange->writing != WRITING_DONE)
			timer_stop(&exchange->deadline);
	} else if (exchange->writing != WRITING_DONE) {
		connection_expect_body(exchange);
	}
	if (piece.len > 0 && exchange->ops && exchange->ops->body)
		exchange->ops->body(exchange->owner, piece);
	if (r == 0 && exchange->ops && exchange->ops->body_end)
		exchange->ops->body_end(exchange->owner);
	return r;
}

static void read_tunnel(struct http_exchange *exchange, struct span *in)
{
	struct span piece;

	span_take(in, in->len, &piece);
	if (piece.len > 0)
		exchange->ops->body(exchange->owner, piece);
	if (exchange->side.ended && exchange->ops) {
		exchange->reading = READING_NO_MORE;
		exchange->ops->body_end(exchange->owner);
	}
}

static void consume_input(struct http_exchange *exchange)
{
	struct buf *input = &exchange->side.in;
	struct span in = buf_span(input);
	struct error err;
	int r = 0;

	if (exchange->reading == READING_HEAD)
		r = read_head(exchange, &in, &err);
	if (exchange->reading == READING_BODY && !exchange->body_paused &&
	    !exchange->splice.is_inbound)
		r = read_body(exchange, &in, &err);
	if (exchange->reading == READING_TUNNEL && !exchange->body_paused)
		read_tunnel(exchange, &in);
	if (r < 0 && r != -EAGAIN)
		refuse(exchange, &err);
	buf_consume(input,
	            exchange->reading == READING_NO_MORE ? SIZE_MAX : buf_len(input) - in.len);
}

static void send_output(struct http_exchange *exchange)
{
	bool was_delivering = is_delivering(exchange);

	if (side_flush(&exchange->side) && was_delivering) {
		set_stalled(exchange, true);
		timer_start(&exchange->deadline, is_delivering(exchange) ? SILENCE_MS : LINGER_MS,
		            on_deadline);
	}
	if (exchange->output_ended)
		side_shut(&exchange->side);
	if (exchange->was_congested && buf_len(&exchange->side.out) <= CONGESTED_ABOVE / 2) {
		exchange->was_congested = false;
		if (exchange->ops && exchange->ops->drained)
			exchange->ops->drained(exchange->owner);
	}
}

/* Once the response has left: on to the next request, or towards the end. */
static void turn_around(struct http_exchange *exchange)
{
	if (exchange->reading == READING_PAUSED && http_request(exchange)->keep_alive) {
		exchange->reading = READING_HEAD;
		exchange->writing = WRITING_NOTHING;
		exchange->head_begun = exchange->was_congested = false;
		set_stalled(exchange, false);
		list_append(&exchange->server->idle, &exchange->idle_member);
		timer_start(&exchange->deadline, IDLE_MS, on_deadline);
		if (buf_len(&exchange->side.in) > 0)
			connection_wake(exchange);
	} else if (exchange->reading != READING_BODY) {
		if (TAKE(exchange->reading, READING_NO_MORE) == READING_PAUSED)
			timer_start(&exchange->deadline, LINGER_MS, on_deadline);
		buf_done(&exchange->side.in);
		side_shut(&exchange->side);
	}
}

static bool wants_input(const struct http_exchange *exchange)
{
	size_t enough = exchange->reading == READING_PAUSED ? 1 : 2 * HTTP_HEAD_MAX;

	return !exchange->body_paused && !exchange->splice.is_inbound &&
	       buf_len(&exchange->side.in) < enough;
}

/* This is noticed even while it is not read from. Only in a tunnel may it close one way alone. */
static bool client_has_left(const struct http_exchange *exchange)
{
	const struct side *side = &exchange->side;

	if (exchange->is_tunnel)
		return side->broken || (side->ended && exchange->writing == WRITING_DONE &&
		                        buf_len(&side->out) == 0);
	return side->broken || side->ended || (side->peer_closing && !wants_input(exchange));
}

/* Returns whether it is complete. If it has failed, the connection is gone. */
static bool shake_hands(struct http_exchange *exchange)
{
	struct error err;
	int r = side_handshake(&exchange->side, &err);

	if (r < 0 && strcmp(err.text, "http request") == 0)
		socket_send(exchange->side.watch.fd,
		            SPAN("HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\n"
		                 "Connection: close\r\n\r\n"
		                 "{\"code\":400,\"message\":\"this port has TLS; use https://\"}"),
		            NULL, 0);
	if (r < 0)
		close_connection(exchange);
	return r > 0;
}

static void advance(struct http_exchange *exchange)
{
	struct side *side = &exchange->side;

	if (!shake_hands(exchange))
		return;
	if (wants_input(exchange))
		side_fill(side);
	if (!side->broken)
		consume_input(exchange);
	timer_stop(&exchange->wakeup);
	send_output(exchange);
	splice_advance(exchange);
	if (client_has_left(exchange)) {
		close_connection(exchange);
		return;
	}
	if (exchange->writing == WRITING_DONE && buf_len(&side->out) == 0)
		turn_around(exchange);
	if (wants_input(exchange) && side->readable && !side->ended)
		connection_wake(exchange);
}

static void on_stirred(struct side *side)
{
	advance(CONTAINER_OF(side, struct http_exchange, side));
}

size_t http_connections_max(void)
{
	struct rlimit files = { RLIM_INFINITY };

	getrlimit(RLIMIT_NOFILE, &files);
	return MIN(HTTP_CONNECTIONS_MAX, files.rlim_cur / 2);
}

/*
 * A client must be ready to find that an idle connection has been closed. Anyone can stall one, so
 * those must not keep others out either; but while they are few, they are honest ones on their way.
 */
static void make_room(struct http_server *server)
{
	if (!list_empty(&server->idle))
		close_connection(
			CONTAINER_OF(list_shift(&server->idle), struct http_exchange, idle_member));
	else if (server->stalled_count > server->count / 8)
		close_connection(
			CONTAINER_OF(server->stalled.next, struct http_exchange, stalled_member));
}

static void welcome(struct http_server *server, int fd, SSL *tls)
{
	size_t most = http_connections_max();

	if (server->count >= most)
		make_room(server);

	struct http_exchange *exchange = NEW(struct http_exchange);
	exchange->server = server;
	http_parser_init(&exchange->parser);
	list_append(&server->connections, &exchange->member);
	set_stalled(exchange, true);
	side_open(&exchange->side, fd, on_stirred);
	if (tls)
		side_start_tls(&exchange->side, tls);
	/* The handshake must fit in this too. */
	timer_start(&exchange->deadline, HEAD_WITHIN_MS, on_deadline);
	http_tally.connections++;
	if (++server->count <= most)
		return;
	exchange->reading = READING_NO_MORE;
	http_respond_error(exchange, 503, "the server has %zu connections, which is the most",
	                   most);
	timer_start(&exchange->deadline, ACCEPT_AGAIN_MS, on_deadline);
}

static void on_accept_again(struct timer *timer)
{
	watch_set(&CONTAINER_OF(timer, struct door, again)->watch, EPOLLIN);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	struct door *door = CONTAINER_OF(watch, struct door, watch);
	struct certificate *certificate = door->server->certificate;
	AUTO_CLOSE int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	/* The listener would stay readable, and the loop spin, until a descriptor is free. */
	if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
		watch_set(watch, 0);
		timer_start(&door->again, ACCEPT_AGAIN_MS, on_accept_again);
	}
	SSL *tls = fd >= 0 && certificate ? certificate_accept(certificate) : NULL;
	if (fd >= 0 && (tls || !certificate))
		welcome(door->server, TAKE_FD(fd), tls);
}

static void open_door(struct http_server *server, struct door *door, int fd)
{
	door->server = server;
	watch_start(&door->watch, fd, EPOLLIN, on_connection);
}

struct http_server *http_server_new(int fd, http_handler *handler, void *context)
{
	struct http_server *server = NEW(struct http_server);

	server->handler = handler;
	server->context = context;
	list_init(&server->connections);
	list_init(&server->idle);
	list_init(&server->stalled);
	open_door(server, &server->doors[0], fd);
	return server;
}

void http_server_listen_also(struct http_server *server, int fd)
{
	open_door(server, &server->doors[1], fd);
}

void http_server_use_tls(struct http_server *server, struct certificate *certificate)
{
	server->certificate = certificate;
}

bool http_owes_output(const struct http_server *server)
{
	LIST_EACH(link, &server->stalled) {
		if (buf_len(&CONTAINER_OF(link, struct http_exchange, stalled_member)->side.out) >
		    0)
			return true;
	}
	return false;
}

void http_server_free(struct http_server *server)
{
	if (!server)
		return;
	while (!list_empty(&server->connections)) {
		struct http_exchange *exchange = CONTAINER_OF(list_shift(&server->connections),
		                                              struct http_exchange, member);

		side_flush(&exchange->side);
		close_connection(exchange);
	}
	ARRAY_EACH(door, server->doors) {
		timer_stop(&door->again);
		watch_close(&door->watch);
	}
	free(server);
}
