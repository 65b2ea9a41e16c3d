/*
 * Each connection is its own exchange. All of its progress is made in advance(), which runs from
 * the loop: for an event of its socket, or from a timer that the calls below start. So those calls
 * only change state, and what they write in one turn of the loop leaves in one packet.
 */
#include "http/server.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/list.h"
#include "base/loop.h"
#include "base/socket.h"

#define READ_SIZE (64 * KIB)
#define CONGESTED_ABOVE (256 * KIB)
#define HEAD_WITHIN_MS 30000
#define SILENCE_MS 300000
/* Clients reuse a connection for up to 610 s. */
#define IDLE_MS 650000
/* A client that is still sending would get a reset, and never read why it was refused. */
#define LINGER_MS 10000
#define ACCEPT_AGAIN_MS 100

enum reading {
	READING_HEAD,
	READING_BODY,
	READING_PAUSED, /* the request is whole, and the response is not */
	READING_NO_MORE,
};

enum writing {
	WRITING_NOTHING,
	WRITING_BODY,
	WRITING_DONE,
};

struct http_server {
	struct watch listener;
	struct timer accept_again;
	http_handler *handler;
	void *context;
	struct list connections;
	size_t count;
};

struct http_exchange {
	struct list link;
	struct http_server *server;
	struct watch watch;
	struct timer wakeup, deadline;
	struct buf in, out, extra_headers;
	struct http_parser parser;
	enum reading reading;
	enum writing writing;
	const struct http_exchange_ops *ops;
	void *owner;
	bool body_paused, was_congested, head_begun, broken;
};

static void advance(struct http_exchange *exchange);

static void tell_closed(struct http_exchange *exchange)
{
	const struct http_exchange_ops *ops = TAKE_PTR(exchange->ops);

	if (ops)
		ops->closed(exchange->owner);
}

static void close_connection(struct http_exchange *exchange)
{
	tell_closed(exchange);
	exchange->server->count--;
	list_remove(&exchange->link);
	watch_close(&exchange->watch);
	timer_stop(&exchange->wakeup);
	timer_stop(&exchange->deadline);
	http_parser_done(&exchange->parser);
	buf_done(&exchange->in);
	buf_done(&exchange->out);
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

static void wake(struct http_exchange *exchange)
{
	if (!timer_active(&exchange->wakeup))
		timer_start(&exchange->wakeup, 0, on_wakeup);
}

const struct http_request *http_request(const struct http_exchange *exchange)
{
	return &exchange->parser.request;
}

void http_bind(struct http_exchange *exchange, const struct http_exchange_ops *ops, void *owner)
{
	exchange->ops = ops;
	exchange->owner = owner;
}

void http_pause_body(struct http_exchange *exchange, bool paused)
{
	if (TAKE(exchange->body_paused, paused) != paused)
		wake(exchange);
}

void http_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
	buf_format(&exchange->extra_headers, "%s: %s\r\n", name, value);
}

static const char *reason_phrase(int status)
{
	static const struct {
		int status;
		const char *phrase;
	} phrases[] = {
		{ 200, "OK" },
		{ 201, "Created" },
		{ 204, "No Content" },
		{ 400, "Bad Request" },
		{ 401, "Unauthorized" },
		{ 403, "Forbidden" },
		{ 404, "Not Found" },
		{ 409, "Conflict" },
		{ 413, "Content Too Large" },
		{ 415, "Unsupported Media Type" },
		{ 429, "Too Many Requests" },
		{ 431, "Request Header Fields Too Large" },
		{ 501, "Not Implemented" },
		{ 502, "Bad Gateway" },
		{ 503, "Service Unavailable" },
		{ 507, "Insufficient Storage" },
	};

	ARRAY_EACH(known, phrases) {
		if (known->status == status)
			return known->phrase;
	}
	return "Error";
}

static void write_head(struct http_exchange *exchange, int status, const char *type)
{
	struct buf *out = &exchange->out;

	buf_format(out, "HTTP/1.1 %d %s\r\n", status, reason_phrase(status));
	/* A stranger does not get to keep a connection. */
	if (status == 401 || status == 403)
		exchange->parser.request.keep_alive = false;
	if (type)
		buf_format(out, "Content-Type: %s\r\nX-Content-Type-Options: nosniff\r\n", type);
	if (exchange->reading == READING_NO_MORE || !http_request(exchange)->keep_alive)
		buf_add(out, SPAN("Connection: close\r\n"));
	buf_add(out, buf_span(&exchange->extra_headers));
	buf_done(&exchange->extra_headers);
	wake(exchange);
}

static void end_response(struct http_exchange *exchange)
{
	exchange->writing = WRITING_DONE;
	exchange->ops = NULL;
	exchange->body_paused = false;
	timer_start(&exchange->deadline,
	            exchange->reading == READING_PAUSED ? SILENCE_MS : LINGER_MS, on_deadline);
	wake(exchange);
}

void http_respond(struct http_exchange *exchange, int status, const char *type, struct span body)
{
	const char *method = http_request(exchange)->method;

	write_head(exchange, status, type);
	if (status != 204)
		buf_format(&exchange->out, "Content-Length: %zu\r\n", body.len);
	buf_add(&exchange->out, SPAN("\r\n"));
	if (!method || strcmp(method, "HEAD") != 0)
		buf_add(&exchange->out, body);
	end_response(exchange);
}

void http_respond_error(struct http_exchange *exchange, int status, const char *format, ...)
{
	AUTO_BUF struct buf body = { 0 };
	char message[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	AUTO_JSON json_t *error =
		json_pack("{s:i, s:o}", "code", status, "message", json_text(span_of(message)));
	json_add(&body, error);
	http_respond(exchange, status, "application/json", buf_span(&body));
}

void http_begin(struct http_exchange *exchange, int status, const char *type)
{
	write_head(exchange, status, type);
	buf_add(&exchange->out, SPAN("Transfer-Encoding: chunked\r\n\r\n"));
	exchange->writing = WRITING_BODY;
}

void http_write(struct http_exchange *exchange, struct span bytes)
{
	if (bytes.len == 0)
		return;
	buf_format(&exchange->out, "%zx\r\n", bytes.len);
	buf_add(&exchange->out, bytes);
	buf_add(&exchange->out, SPAN("\r\n"));
	exchange->was_congested |= http_congested(exchange);
	wake(exchange);
}

bool http_congested(const struct http_exchange *exchange)
{
	return buf_len(&exchange->out) > CONGESTED_ABOVE;
}

void http_end(struct http_exchange *exchange)
{
	buf_add(&exchange->out, SPAN("0\r\n\r\n"));
	end_response(exchange);
}

void http_abort(struct http_exchange *exchange)
{
	exchange->reading = READING_NO_MORE;
	end_response(exchange);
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
	if (in->len > 0 && !TAKE(exchange->head_begun, true))
		timer_start(&exchange->deadline, HEAD_WITHIN_MS, on_deadline);

	int r = http_parse_head(&exchange->parser, in, err);
	if (r < 0)
		return r;
	exchange->reading = READING_BODY;
	timer_stop(&exchange->deadline);
	exchange->server->handler(exchange->server->context, exchange);
	if (span_is_nocase(http_header(http_request(exchange), "Expect"), "100-continue")) {
		if (exchange->writing == WRITING_NOTHING)
			buf_add(&exchange->out, SPAN("HTTP/1.1 100 Continue\r\n\r\n"));
		else if (exchange->writing == WRITING_DONE)
			exchange->reading = READING_NO_MORE;
	}
	return 0;
}

static int read_body(struct http_exchange *exchange, struct span *in, struct error *err)
{
	AUTO_BUF struct buf body = { 0 };
	int r = http_parse_body(&exchange->parser, in, &body, err);

	if (r < 0 && r != -EAGAIN)
		return r;
	if (r == 0) {
		exchange->reading = READING_PAUSED;
		if (exchange->writing != WRITING_DONE)
			timer_stop(&exchange->deadline);
	} else if (exchange->writing != WRITING_DONE) {
		timer_start(&exchange->deadline, SILENCE_MS, on_deadline);
	}
	if (buf_len(&body) > 0 && exchange->ops && exchange->ops->body)
		exchange->ops->body(exchange->owner, buf_span(&body));
	if (r == 0 && exchange->ops && exchange->ops->body_end)
		exchange->ops->body_end(exchange->owner);
	return r;
}

static void consume_input(struct http_exchange *exchange)
{
	struct span in = buf_span(&exchange->in);
	struct error err;
	int r = 0;

	if (exchange->reading == READING_HEAD)
		r = read_head(exchange, &in, &err);
	if (exchange->reading == READING_BODY && !exchange->body_paused)
		r = read_body(exchange, &in, &err);
	if (r < 0 && r != -EAGAIN)
		refuse(exchange, &err);
	buf_consume(&exchange->in, exchange->reading == READING_NO_MORE
	                                   ? SIZE_MAX
	                                   : buf_len(&exchange->in) - in.len);
}

static void send_output(struct http_exchange *exchange)
{
	ssize_t sent = buf_len(&exchange->out) == 0
	                       ? 0
	                       : socket_send(exchange->watch.fd, buf_span(&exchange->out), NULL, 0);

	exchange->broken |= sent < 0 && sent != -EAGAIN;
	buf_consume(&exchange->out, (size_t)MAX(sent, 0));
	if (sent > 0 && exchange->writing == WRITING_DONE && exchange->reading == READING_PAUSED)
		timer_start(&exchange->deadline, SILENCE_MS, on_deadline);
	if (exchange->was_congested && buf_len(&exchange->out) <= CONGESTED_ABOVE / 2) {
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
		exchange->head_begun = false;
		timer_start(&exchange->deadline, IDLE_MS, on_deadline);
		if (buf_len(&exchange->in) > 0)
			wake(exchange);
	} else if (exchange->reading != READING_BODY) {
		if (TAKE(exchange->reading, READING_NO_MORE) == READING_PAUSED)
			timer_start(&exchange->deadline, LINGER_MS, on_deadline);
		shutdown(exchange->watch.fd, SHUT_WR);
	}
}

static void advance(struct http_exchange *exchange)
{
	if (!exchange->broken)
		consume_input(exchange);
	timer_stop(&exchange->wakeup);
	send_output(exchange);
	if (exchange->broken) {
		close_connection(exchange);
		return;
	}
	if (exchange->writing == WRITING_DONE && buf_len(&exchange->out) == 0)
		turn_around(exchange);

	/* While it is not read from, a client that leaves is still noticed. */
	size_t enough = exchange->reading == READING_PAUSED ? 1 : 2 * HTTP_HEAD_MAX;
	bool wants_input = !exchange->body_paused && buf_len(&exchange->in) < enough;
	watch_set(&exchange->watch, (wants_input ? EPOLLIN : EPOLLRDHUP) |
	                                    (buf_len(&exchange->out) > 0 ? EPOLLOUT : 0));
}

static void on_socket(struct watch *watch, uint32_t events)
{
	struct http_exchange *exchange = CONTAINER_OF(watch, struct http_exchange, watch);

	if (events & EPOLLIN) {
		ssize_t len = fd_read_into(watch->fd, &exchange->in, READ_SIZE);

		exchange->broken |= len <= 0 && len != -EAGAIN;
	} else if (events & ~(uint32_t)EPOLLOUT) {
		exchange->broken = true;
	}
	advance(exchange);
}

static void on_accept_again(struct timer *timer)
{
	watch_set(&CONTAINER_OF(timer, struct http_server, accept_again)->listener, EPOLLIN);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	struct http_server *server = CONTAINER_OF(watch, struct http_server, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0) {
		/* The listener would stay readable, and the loop spin, until a descriptor is free.
		 */
		if (errno == EMFILE || errno == ENFILE) {
			watch_set(watch, 0);
			timer_start(&server->accept_again, ACCEPT_AGAIN_MS, on_accept_again);
		}
		return;
	}
	struct http_exchange *exchange = NEW(struct http_exchange);
	exchange->server = server;
	http_parser_init(&exchange->parser);
	list_append(&server->connections, &exchange->link);
	watch_start(&exchange->watch, fd, EPOLLIN, on_socket);
	timer_start(&exchange->deadline, HEAD_WITHIN_MS, on_deadline);
	if (++server->count <= HTTP_CONNECTIONS_MAX)
		return;
	exchange->reading = READING_NO_MORE;
	http_respond_error(exchange, 503, "the server has %d connections, which is the most",
	                   HTTP_CONNECTIONS_MAX);
	timer_start(&exchange->deadline, ACCEPT_AGAIN_MS, on_deadline);
}

struct http_server *http_server_new(int fd, http_handler *handler, void *context)
{
	struct http_server *server = NEW(struct http_server);

	server->handler = handler;
	server->context = context;
	list_init(&server->connections);
	watch_start(&server->listener, fd, EPOLLIN, on_connection);
	return server;
}

void http_server_free(struct http_server *server)
{
	if (!server)
		return;
	while (!list_empty(&server->connections)) {
		struct http_exchange *exchange =
			CONTAINER_OF(list_shift(&server->connections), struct http_exchange, link);

		send_output(exchange);
		close_connection(exchange);
	}
	timer_stop(&server->accept_again);
	watch_close(&server->listener);
	free(server);
}
