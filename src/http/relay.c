#include "http/relay.h"

#include <inttypes.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "http/headers.h"
#include "http/side.h"
#include "http/tls.h"

#define HANDSHAKE_WITHIN_MS 10000
/* Long polls, event streams and WebSockets are quiet for long. */
#define SILENCE_MS 3600000
#define HALF_CLOSED_SILENCE_MS 60000
#define INTERIM_MAX 16

struct relay {
	struct http_exchange *exchange;
	struct side server;
	struct http_parser responses;
	enum {
		RELAY_AWAITING,
		RELAY_IN_BODY,
		RELAY_TUNNEL,
	} state;
	struct timer wakeup, deadline;
	unsigned interim_count;
	bool may_switch, request_ended, tunnel_ended;
	void (*ended)(void *owner);
	void *owner;
};

static void relay_free(struct relay *relay)
{
	/* Whoever else holds the socket may have made it linger, and closing would then wait. */
	setsockopt(relay->server.watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 0 },
	           sizeof(struct linger));
	side_close(&relay->server);
	http_parser_done(&relay->responses);
	timer_stop(&relay->wakeup);
	timer_stop(&relay->deadline);
	free(relay);
}

bool relay_cancel(struct relay *relay)
{
	bool is_unanswered = relay->state == RELAY_AWAITING;

	if (!is_unanswered)
		http_abort(relay->exchange);
	relay_free(relay);
	return is_unanswered;
}

static void conclude(void *self)
{
	struct relay *relay = self;
	void (*ended)(void *) = relay->ended;
	void *owner = relay->owner;

	relay_free(relay);
	ended(owner);
}

static void fail(struct relay *relay, const struct error *err)
{
	if (relay->state == RELAY_AWAITING)
		http_respond_error(relay->exchange, err->code == -ETIMEDOUT ? 504 : 502,
		                   "the sandbox's server failed: %s", err->text);
	else
		http_abort(relay->exchange);
	conclude(relay);
}

/* The framing is not among these: each side's is written by us. */
static bool is_end_to_end(const struct http_request *message, struct span name)
{
	return !header_is_hop_by_hop(name) && !span_is_nocase(name, "Content-Length") &&
	       !header_lists(message, "Connection", name);
}

static void pass_headers(struct relay *relay)
{
	const struct http_request *response = &relay->responses.request;

	for (size_t i = 0; i < response->header_count; i++) {
		const struct http_header *header = &response->headers[i];

		/* Alt-Svc would move the client's later requests, and their tokens, elsewhere. */
		if (is_end_to_end(response, header->name) &&
		    !span_is_nocase(header->name, "Alt-Svc"))
			http_add_field(relay->exchange, header->name, header->value);
	}
}

static int begin_tunnel(struct relay *relay, struct error *err)
{
	struct span protocol = http_header(&relay->responses.request, "Upgrade");

	if (!relay->may_switch || !header_lists(http_request(relay->exchange), "Upgrade", protocol))
		return error_set(err, -EPROTO, "it switched to a protocol that was not asked for");
	pass_headers(relay);
	http_begin_tunnel(relay->exchange, protocol);
	relay->state = RELAY_TUNNEL;
	relay->request_ended = false;
	return 0;
}

static int read_head(struct relay *relay, struct span *in, struct error *err)
{
	const struct http_request *response = &relay->responses.request;
	int r = http_parse_head(&relay->responses, in, err);

	if (r == -EAGAIN && relay->server.ended)
		return error_set(err, -EPIPE, "it closed the connection without an answer%s",
		                 relay->server.tls ? ""
		                                   : "; if it speaks TLS, list it in httpsPorts");
	if (r == -E2BIG)
		return error_set(err, r, "its response's head is larger than 32K");
	if (r < 0)
		return r;
	if (response->status == 101)
		return begin_tunnel(relay, err);
	if (response->status < 100 || response->status > 999)
		return error_set(err, -EPROTO, "it sent the status %d", response->status);
	if (response->status < 200)
		return ++relay->interim_count <= INTERIM_MAX
		               ? 0
		               : error_set(err, -EPROTO, "it sends interim responses without end");
	pass_headers(relay);
	http_begin_relayed(relay->exchange, response->status, response->reason,
	                   http_header(response, "Content-Length").data ? response->length
	                                                                : HTTP_NO_LENGTH);
	relay->state = RELAY_IN_BODY;
	return 0;
}

static int read_body(struct relay *relay, struct span *in, struct error *err)
{
	AUTO_BUF struct buf room = { 0 };
	struct span piece;
	int r = http_take_body(&relay->responses, in, &room, &piece, err);

	http_write(relay->exchange, piece);
	if (r != -EAGAIN || !relay->server.ended)
		return r;
	if (relay->responses.request.framing == HTTP_UNTIL_CLOSE && !relay->server.broken)
		return 0;
	return error_set(err, -EPIPE, "its response was cut short");
}

static int read_tunnel(struct relay *relay, struct span *in, struct error *err)
{
	struct side *server = &relay->server;

	http_write(relay->exchange, TAKE(*in, SPAN("")));
	if (!server->ended)
		return -EAGAIN;
	if (!TAKE(relay->tunnel_ended, true))
		http_shut_tunnel(relay->exchange);
	return server->broken || server->shut ? 0 : -EAGAIN;
}

/* 0 once the response is whole, -EAGAIN until then. */
static int receive(struct relay *relay, struct error *err)
{
	struct span in = buf_span(&relay->server.in);
	int r = 0;

	while (r == 0 && relay->state == RELAY_AWAITING)
		r = read_head(relay, &in, err);
	if (r == 0)
		r = relay->state == RELAY_TUNNEL ? read_tunnel(relay, &in, err)
		                                 : read_body(relay, &in, err);
	buf_consume(&relay->server.in, buf_len(&relay->server.in) - in.len);
	return r;
}

static bool can_receive(const struct relay *relay)
{
	/* A tunnel can begin only where its request has ended. */
	if (relay->state == RELAY_AWAITING)
		return !relay->may_switch || relay->request_ended;
	return !http_congested(relay->exchange);
}

static void transmit(struct relay *relay)
{
	struct side *server = &relay->server;

	side_flush(server);
	/* A server that has stopped listening may have answered already. */
	if (server->broken)
		buf_done(&server->out);
	if (relay->state == RELAY_TUNNEL && relay->request_ended)
		side_shut(server);
	http_pause_body(relay->exchange, buf_len(&server->out) >= SIDE_FULL);
}

static void on_deadline(struct timer *timer)
{
	fail(CONTAINER_OF(timer, struct relay, deadline),
	     &(struct error){ -ETIMEDOUT, "it did not answer in time" });
}

static void wake(void *self);

static void advance(struct relay *relay)
{
	struct side *server = &relay->server;
	struct error err;
	int r = side_handshake(server, &err);

	timer_stop(&relay->wakeup);
	if (r == 0)
		return;
	if (r < 0) {
		error_prefix(&err, "its port is in httpsPorts, but there was no TLS handshake");
		fail(relay, &err);
		return;
	}
	transmit(relay);
	r = -EAGAIN;
	if (can_receive(relay)) {
		side_fill(server);
		r = receive(relay, &err);
	}
	if (r == 0) {
		http_end(relay->exchange);
		conclude(relay);
	} else if (r != -EAGAIN) {
		fail(relay, &err);
	} else {
		timer_start(&relay->deadline,
		            relay->tunnel_ended || server->shut ? HALF_CLOSED_SILENCE_MS
		                                                : SILENCE_MS,
		            on_deadline);
		if (can_receive(relay) && server->readable && !server->ended)
			wake(relay);
	}
}

static void on_wakeup(struct timer *timer)
{
	advance(CONTAINER_OF(timer, struct relay, wakeup));
}

static void wake(void *self)
{
	struct relay *relay = self;

	if (!timer_active(&relay->wakeup))
		timer_start(&relay->wakeup, 0, on_wakeup);
}

static void on_stirred(struct side *side)
{
	advance(CONTAINER_OF(side, struct relay, server));
}

static bool sends_chunks(const struct relay *relay)
{
	return http_request(relay->exchange)->framing == HTTP_CHUNKED;
}

static void on_request_piece(void *self, struct span bytes)
{
	struct relay *relay = self;

	if (sends_chunks(relay))
		side_send_chunk(&relay->server, bytes);
	else
		side_send(&relay->server, SPAN(""), bytes, SPAN(""));
	http_pause_body(relay->exchange, buf_len(&relay->server.out) >= SIDE_FULL);
	wake(relay);
}

static void on_request_end(void *self)
{
	struct relay *relay = self;

	if (sends_chunks(relay))
		buf_add(&relay->server.out, SPAN("0\r\n\r\n"));
	relay->request_ended = true;
	wake(relay);
}

/* Never to more HTTP: the client would go on to send its other requests through the tunnel. */
static bool asks_to_switch(const struct http_request *request)
{
	static const char *const more_http[] = { "h2c", "h2", "HTTP", "TLS" };
	bool asks = false;

	for (size_t i = 0; i < request->header_count; i++) {
		struct span list = request->headers[i].value, protocol, name;

		while (span_is_nocase(request->headers[i].name, "Upgrade") &&
		       span_take_item(&list, ',', &protocol)) {
			if (!span_take_item(&protocol, '/', &name))
				continue;
			asks = true;
			ARRAY_EACH(refused, more_http) {
				if (span_is_nocase(span_trim(name), *refused))
					return false;
			}
		}
	}
	return asks && request->framing == HTTP_NO_BODY &&
	       header_lists(request, "Connection", SPAN("Upgrade"));
}

static bool is_passed(const struct relay *relay, const struct relay_plan *plan,
                      const struct http_header *header)
{
	struct span name = header->name;

	if (span_is_nocase(name, "Host") || span_is_nocase(name, "Expect") ||
	    span_is_nocase(name, "X-Forwarded-Proto") ||
	    (plan->asked_host.data && span_is_nocase(name, "X-Forwarded-Host")))
		return false;
	return (is_end_to_end(http_request(relay->exchange), name) ||
	        (relay->may_switch && span_is_nocase(name, "Upgrade"))) &&
	       !plan->withholds(plan->owner, header);
}

static void write_request(struct relay *relay, const struct relay_plan *plan)
{
	const struct http_request *request = http_request(relay->exchange);
	struct buf *out = &relay->server.out;

	buf_format(out, "%s ", request->method);
	buf_add(out, request->target);
	buf_add(out, SPAN(" HTTP/1.1\r\n"));
	header_write(out, SPAN("Host"), plan->host);
	for (size_t i = 0; i < request->header_count; i++)
		if (is_passed(relay, plan, &request->headers[i]))
			header_write(out, request->headers[i].name, request->headers[i].value);
	if (plan->asked_host.data)
		header_write(out, SPAN("X-Forwarded-Host"), plan->asked_host);
	header_write(out, SPAN("X-Forwarded-Proto"),
	             plan->is_secure ? SPAN("https") : SPAN("http"));
	if (sends_chunks(relay))
		buf_add(out, SPAN("Transfer-Encoding: chunked\r\n"));
	else if (http_header(request, "Content-Length").data)
		buf_format(out, "Content-Length: %" PRIu64 "\r\n", request->length);
	buf_format(out, "Connection: %s\r\n\r\n", relay->may_switch ? "Upgrade" : "close");
}

static void start_tls(struct relay *relay, struct span host)
{
	static SSL_CTX *context;
	struct span name = SPAN("");

	context = context ?: tls_context_new(TLS_client_method());

	SSL *tls = context ? SSL_new(context) : NULL;
	if (!tls) {
		relay->server.ended = relay->server.broken = true;
		return;
	}
	span_take_item(&host, ':', &name);
	AUTO_FREE char *server_name = span_dup(name);
	SSL_set_tlsext_host_name(tls, server_name);
	tls_offer_http(tls);
	SSL_set_connect_state(tls);
	side_start_tls(&relay->server, tls);
}

struct relay *relay_start(struct http_exchange *exchange, int fd, const struct relay_plan *plan)
{
	static const struct http_exchange_ops ops = { on_request_piece, on_request_end, wake,
		                                      conclude };
	struct relay *relay = NEW(struct relay);

	relay->exchange = exchange;
	relay->ended = plan->ended;
	relay->owner = plan->owner;
	relay->may_switch = asks_to_switch(http_request(exchange));
	http_parser_init_for(&relay->responses, HTTP_READING_REPLIES);
	relay->responses.answers_head = !http_wants_body(exchange);
	side_open(&relay->server, fd, on_stirred);
	if (plan->over_tls)
		start_tls(relay, plan->host);
	write_request(relay, plan);
	timer_start(&relay->deadline, plan->over_tls ? HANDSHAKE_WITHIN_MS : SILENCE_MS,
	            on_deadline);
	http_bind(exchange, &ops, relay);
	http_pause_body(exchange, false);
	return relay;
}
