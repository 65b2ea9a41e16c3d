/*
 * Moves a large body between the client and another socket without copying it. The exchange still
 * counts the bytes, so neither side can make the body longer or shorter than its head says.
 */
#include "base/socket.h"
#include "http/connection.h"

bool http_can_splice(const struct http_exchange *exchange)
{
	return !exchange->side.tls && http_wants_body(exchange);
}

static void on_edge(struct watch *watch, uint32_t events)
{
	connection_wake(CONTAINER_OF(watch, struct http_exchange, splice.watch));
}

static void begin(struct http_exchange *exchange, int fd, bool is_inbound)
{
	exchange->splice = (struct splice){ .is_inbound = is_inbound };
	if (is_inbound)
		connection_expect_body(exchange);
	watch_start(&exchange->splice.watch, fd, (is_inbound ? EPOLLOUT : EPOLLIN) | EPOLLET,
	            on_edge);
	connection_wake(exchange);
}

void http_splice_body(struct http_exchange *exchange, int fd)
{
	begin(exchange, fd, true);
}

void http_splice_response(struct http_exchange *exchange, int fd)
{
	begin(exchange, fd, false);
}

void splice_end(struct http_exchange *exchange)
{
	pump_done(&exchange->splice.pump);
	watch_close(&exchange->splice.watch);
	exchange->splice.is_inbound = false;
}

/* What was read along with the head goes first. */
static int move_in(struct http_exchange *exchange)
{
	struct splice *splice = &exchange->splice;
	struct side *side = &exchange->side;
	uint64_t *left = &exchange->parser.left;
	struct span early = span_head(buf_span(&side->in), MIN(*left, buf_len(&side->in)));

	if (early.len == 0)
		return pump_run(&splice->pump, side->watch.fd, splice->watch.fd, left);
	ssize_t sent = socket_send(splice->watch.fd, early, NULL, MSG_DONTWAIT);
	if (sent < 0)
		return sent == -EAGAIN ? PUMP_WAITING : (int)sent;
	buf_consume(&side->in, (size_t)sent);
	*left -= (uint64_t)sent;
	return PUMP_YIELDED;
}

static void advance_in(struct http_exchange *exchange)
{
	uint64_t before = exchange->parser.left;
	int r = move_in(exchange);

	exchange->side.ended |= r == PUMP_ENDED;
	/* After a failure the rest must go nowhere, while the owner finds out why. */
	exchange->body_paused |= r < 0;
	if (r != PUMP_WAITING)
		connection_wake(exchange);
	if (r < 0 || r == PUMP_SPENT)
		splice_end(exchange);
	if (exchange->parser.left < before) {
		connection_expect_body(exchange);
		exchange->ops->body(exchange->owner, SPAN(""));
	}
}

static void advance_out(struct http_exchange *exchange)
{
	struct splice *splice = &exchange->splice;
	int r = pump_run(&splice->pump, splice->watch.fd, exchange->side.watch.fd, &exchange->left);

	exchange->side.broken |= r < 0 || r == PUMP_ENDED;
	if (r == PUMP_YIELDED)
		connection_wake(exchange);
	if (r == PUMP_SPENT) {
		splice_end(exchange);
		exchange->ops->spliced(exchange->owner);
	}
}

void splice_advance(struct http_exchange *exchange)
{
	if (!watch_active(&exchange->splice.watch) || exchange->side.broken)
		return;
	if (exchange->splice.is_inbound)
		advance_in(exchange);
	else if (buf_len(&exchange->side.out) == 0)
		advance_out(exchange);
}
