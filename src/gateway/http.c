#include "base/alloc.h"
#include "gateway/audit.h"
#include "gateway/exchange.h"
#include "gateway/tls.h"

#define HANDSHAKE_WITHIN_MS 30000

int body_take(struct http_parser *parser, uint64_t *left, struct buf *in, struct buf *out,
              struct error *err)
{
	struct span rest = buf_span(in), piece;
	int r;

	if (parser->request.framing == HTTP_CHUNKED) {
		r = http_parse_body(parser, &rest, out, err);
	} else {
		span_take(&rest, MIN(rest.len, *left), &piece);
		buf_add(out, piece);
		*left -= piece.len;
		r = *left == 0 ? 0 : -EAGAIN;
	}
	buf_consume(in, buf_len(in) - rest.len);
	return r;
}

void body_add_chunk(struct buf *out, struct span bytes)
{
	if (bytes.len == 0)
		return;
	buf_format(out, "%zx\r\n", bytes.len);
	buf_add(out, bytes);
	buf_add(out, SPAN("\r\n"));
}

void exchange_drop_held_body(struct flow *flow, struct exchange *exchange)
{
	flow->guest->held_bytes -= buf_len(&exchange->held_body);
	buf_done(&exchange->held_body);
}

void exchange_conclude(struct flow *flow, struct exchange *exchange)
{
	int status =
		exchange->response >= RESPONSE_IN_BODY ? exchange->responses.request.status : 0;

	if (exchange->request != REQUEST_AWAITED)
		audit_request(flow, &exchange->requests.request, status,
		              flow->refused ? flow->outcome : NULL,
		              flow->upstream.bytes_out - exchange->sent_before,
		              flow->upstream.bytes_in - exchange->received_before);
	if (exchange->inflater)
		inflateEnd(exchange->inflater);
	free(TAKE_PTR(exchange->inflater));
	outgoing_done(&exchange->outgoing);
	exchange_drop_held_body(flow, exchange);
	buf_done(&exchange->unredacted);
	buf_done(&exchange->compressed);
	exchange->request = REQUEST_AWAITED;
	exchange->response = RESPONSE_UNASKED;
	exchange->injections_audited = false;
	exchange->sent_before = flow->upstream.bytes_out;
	exchange->received_before = flow->upstream.bytes_in;
}

static void exchange_free(struct flow *flow)
{
	struct exchange *exchange = flow->state;

	exchange_conclude(flow, exchange);
	http_parser_done(&exchange->requests);
	http_parser_done(&exchange->responses);
	free(exchange);
}

static struct exchange *exchange_of(struct flow *flow)
{
	if (!flow->state) {
		struct exchange *exchange = NEW(struct exchange);

		http_parser_init_for(&exchange->requests, HTTP_PROXYING);
		http_parser_init_for(&exchange->responses, HTTP_READING_REPLIES);
		flow->state = exchange;
		flow->free_state = exchange_free;
		flow->protocol = PROTOCOL_OTHER;
		flow_set_deadline(flow, HANDSHAKE_WITHIN_MS);
	}
	return flow->state;
}

/* 1 once requests can go. A guest that spoke TLS gets verified TLS, or nothing. */
static int connect_upstream(struct flow *flow)
{
	struct side *upstream = &flow->upstream;
	struct error err = { .text = "cannot start TLS" };
	int r = dial_step(flow);

	if (r <= 0 || !flow->client.tls)
		return r;
	if (!upstream->tls) {
		SSL *tls = tls_towards_host(&flow->to, TLS_CHAIN_AND_NAME, NULL);

		if (tls) {
			tls_offer_http(tls);
			side_start_tls(upstream, tls);
			flow_set_deadline(flow, HANDSHAKE_WITHIN_MS);
		}
	}
	r = upstream->tls ? side_handshake(upstream, &err) : -EIO;
	if (r < 0 || (r == 0 && flow->is_late)) {
		AUTO_FREE char *reason = xformat("its TLS could not be verified (%s)",
		                                 r < 0 ? err.text : "it did not answer");

		flow->outcome = xstrdup(reason);
		report_blocked(flow->guest, &flow->to, reason, false);
		return -1;
	}
	return r;
}

static void audit_injections(struct flow *flow, struct exchange *exchange)
{
	if (exchange->request < REQUEST_IN_BODY || TAKE(exchange->injections_audited, true))
		return;
	for (size_t i = 0; i < exchange->outgoing.injected.count; i++)
		audit_injection(flow, exchange->outgoing.injected.items[i]);
}

static enum step serve_upstream(struct flow *flow, struct exchange *exchange)
{
	/* Nothing is dialled for a guest that has yet to make a request that may go. */
	if (exchange->request < REQUEST_IN_BODY && flow->dial.state == DIAL_UNSTARTED)
		return STEP_WAIT;

	int r = connect_upstream(flow);
	if (r <= 0)
		return r < 0 ? flow_break_off(flow) : STEP_WAIT;
	if (timer_active(&flow->deadline))
		flow_set_deadline(flow, 0);
	audit_injections(flow, exchange);

	bool changed = side_flush(&flow->upstream);
	if (flow->client.ended && buf_len(&flow->client.in) == 0)
		side_shut(&flow->upstream);
	enum step result = responses_advance(flow, exchange);
	return result == STEP_WAIT && changed ? STEP_AGAIN : result;
}

enum step step_http(struct flow *flow)
{
	struct exchange *exchange = exchange_of(flow);
	struct error err;
	int r = side_handshake(&flow->client, &err);

	if (r < 0 || (r == 0 && flow->is_late))
		return flow_fail(flow, "the program did not accept the gateway's certificate (%s)",
		                 r < 0 ? err.text : "it did not answer");
	if (r == 0)
		return STEP_WAIT;
	/* Only between responses is there room for one of ours. */
	flow->protocol = exchange->response < RESPONSE_IN_BODY ? PROTOCOL_HTTP : PROTOCOL_OTHER;

	bool changed = side_fill(&flow->client);
	enum step up = requests_advance(flow, exchange);
	if (up == STEP_DONE || flow->step != step_http)
		return up;
	enum step down = serve_upstream(flow, exchange);
	if (down == STEP_DONE || flow->step != step_http)
		return down;
	changed |= side_flush(&flow->client);
	if (flow->client.broken)
		return STEP_DONE;
	return changed || up == STEP_AGAIN || down == STEP_AGAIN ? STEP_AGAIN : STEP_WAIT;
}
