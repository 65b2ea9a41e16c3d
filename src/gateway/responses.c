/* Responses stream back as they arrive. From a host that has a secret, they are redacted on the
 * way. */
#include "base/alloc.h"
#include "base/limits.h"
#include "gateway/exchange.h"

#define INFLATE_SIZE (64 * KIB)
#define REASON_MAX 200
#define GZIP_OR_ZLIB (32 + MAX_WBITS)

static void deliver(struct flow *flow, struct exchange *exchange, struct span bytes, bool is_last)
{
	AUTO_BUF struct buf clean = { 0 };

	if (exchange->redacts)
		redact(&flow->guest->credentials.redactions, &exchange->unredacted, bytes, is_last,
		       exchange->sends_chunks ? &clean : &flow->client.out);
	if (exchange->sends_chunks)
		body_add_chunk(&flow->client.out, exchange->redacts ? buf_span(&clean) : bytes);
	else if (!exchange->redacts)
		buf_add(&flow->client.out, bytes);
}

static bool is_dropped(const struct exchange *exchange, struct span name)
{
	/* Alt-Svc would only send the guest to try QUIC. A cookie is a credential of its own. */
	return header_is_hop_by_hop(name) || span_is_nocase(name, "Alt-Svc") ||
	       (exchange->redacts && span_is_nocase(name, "Set-Cookie")) ||
	       (exchange->inflater && (span_is_nocase(name, "Content-Encoding") ||
	                               span_is_nocase(name, "Content-Length")));
}

static void write_head(struct flow *flow, struct exchange *exchange, struct span own_headers)
{
	const struct http_request *response = &exchange->responses.request;
	AUTO_BUF struct buf head = { 0 };

	buf_reserve(&head, HEAD_USUAL);
	buf_add(&head, SPAN("HTTP/1.1 "));
	for (int unit = 100; unit > 0; unit /= 10)
		buf_add_u8(&head, (uint8_t)('0' + response->status / unit % 10));
	buf_add(&head, SPAN(" "));
	buf_add(&head, span_head(response->reason, REASON_MAX));
	buf_add(&head, SPAN("\r\n"));
	for (size_t i = 0; i < response->header_count; i++)
		if (!is_dropped(exchange, response->headers[i].name))
			header_write(&head, response->headers[i].name, response->headers[i].value);
	buf_add(&head, own_headers);
	buf_add(&head, SPAN("\r\n"));
	exchange->sends_chunks = false;
	deliver(flow, exchange, buf_span(&head), true);
}

static enum step finish(struct flow *flow, struct exchange *exchange)
{
	/* What is left of a request that was answered early would be taken for the next one. */
	bool is_last = exchange->is_last || exchange->request != REQUEST_SENT;

	/* The count starts again at each stream's end, which the guest cannot check for itself. */
	if (exchange->inflater && exchange->inflater->total_in > 0)
		return flow_fail(flow, "its compressed response was cut short");
	deliver(flow, exchange, SPAN(""), true);
	if (exchange->sends_chunks)
		buf_add(&flow->client.out, LAST_CHUNK);
	exchange_conclude(flow, exchange);
	return is_last ? flow_become(flow, step_finish) : STEP_AGAIN;
}

/* We asked for none, but a host may compress anyway. */
static bool prepare_to_read(struct exchange *exchange)
{
	const struct http_request *response = &exchange->responses.request;
	size_t count = 0;

	for (size_t i = 0; i < response->header_count; i++) {
		struct span value = response->headers[i].value;

		if (!span_is_nocase(response->headers[i].name, "Content-Encoding") ||
		    value.len == 0 || span_is_nocase(value, "identity"))
			continue;
		if (count++ > 0 ||
		    (!span_is_nocase(value, "gzip") && !span_is_nocase(value, "deflate")))
			return false;
	}
	if (count == 0)
		return true;
	exchange->inflater = NEW(z_stream);
	return inflateInit2(exchange->inflater, GZIP_OR_ZLIB) == Z_OK;
}

static enum step begin_body(struct flow *flow, struct exchange *exchange)
{
	const struct http_request *response = &exchange->responses.request;
	bool has_body = response->framing != HTTP_NO_BODY;

	if (has_body && exchange->redacts && !prepare_to_read(exchange))
		return flow_fail(flow, "it compressed its response in a way that cannot be checked "
		                       "for secrets");
	bool chunks = (response->framing == HTTP_CHUNKED || exchange->inflater) &&
	              !exchange->requests.request.is_old;
	exchange->is_last |= !response->keep_alive || response->framing == HTTP_UNTIL_CLOSE ||
	                     exchange->request != REQUEST_SENT;
	exchange->response = RESPONSE_IN_BODY;
	exchange->response_left =
		response->framing == HTTP_BY_LENGTH ? response->length : UNLIMITED;
	exchange->body_is_whole = !has_body;
	flow->protocol = PROTOCOL_OTHER;

	AUTO_BUF struct buf own = { 0 };
	buf_add(&own, chunks ? SPAN("Transfer-Encoding: chunked\r\n") : SPAN(""));
	buf_add(&own, exchange->is_last ? SPAN("Connection: close\r\n") : SPAN(""));
	write_head(flow, exchange, buf_span(&own));
	exchange->sends_chunks = chunks;
	return STEP_AGAIN;
}

static enum step read_head(struct flow *flow, struct exchange *exchange)
{
	const struct http_request *response = &exchange->responses.request;
	struct span in = buf_span(&flow->upstream.in);
	struct error err;
	int r = in.len > 0 ? http_parse_head(&exchange->responses, &in, &err) : -EAGAIN;

	if (r == -EAGAIN && !flow->upstream.ended)
		return STEP_WAIT;
	/* Clients retry when a connection that they reused is closed on them, but not after a 502.
	 */
	if (r == -EAGAIN)
		return exchange->received_before > 0 && in.len == 0
		               ? flow_become(flow, step_finish)
		               : flow_fail(flow, "it closed the connection without an answer");
	if (r < 0)
		return flow_fail(flow, "%s", err.text);
	buf_consume(&flow->upstream.in, buf_len(&flow->upstream.in) - in.len);
	if (response->status >= 200)
		return begin_body(flow, exchange);
	if (response->status != 101) {
		write_head(flow, exchange, SPAN(""));
		return STEP_AGAIN;
	}
	if (!exchange->wants_websocket ||
	    !span_is_nocase(http_header(response, "Upgrade"), "websocket"))
		return flow_fail(flow, "it switched to a protocol that was not asked for");
	write_head(flow, exchange, SPAN("Upgrade: websocket\r\nConnection: Upgrade\r\n"));
	exchange->response = RESPONSE_TUNNEL;
	return STEP_AGAIN;
}

/* One piece at a time, so that a small input cannot fill our memory. 1 if there may be more. */
static int inflate_some(struct flow *flow, struct exchange *exchange)
{
	static char plain[INFLATE_SIZE];
	z_stream *stream = exchange->inflater;
	struct span in = buf_span(&exchange->compressed);

	stream->next_in = (Bytef *)in.data;
	stream->avail_in = (uInt)in.len;
	stream->next_out = (Bytef *)plain;
	stream->avail_out = sizeof(plain);

	int r = inflate(stream, Z_SYNC_FLUSH);
	if (r != Z_OK && r != Z_BUF_ERROR && (r != Z_STREAM_END || inflateReset(stream) != Z_OK))
		return -EBADMSG;
	buf_consume(&exchange->compressed, in.len - stream->avail_in);
	deliver(flow, exchange, (struct span){ plain, sizeof(plain) - stream->avail_out }, false);
	return stream->avail_out == 0 || (buf_len(&exchange->compressed) > 0 && r != Z_BUF_ERROR);
}

static bool can_splice(const struct flow *flow, const struct exchange *exchange)
{
	return exchange->response == RESPONSE_IN_BODY && !exchange->body_is_whole &&
	       !flow->client.tls && !exchange->redacts && !flow->upstream.ended &&
	       exchange->responses.request.framing != HTTP_CHUNKED &&
	       buf_len(&flow->upstream.in) == 0;
}

static enum step splice_body(struct flow *flow, struct exchange *exchange)
{
	if (buf_len(&flow->client.out) > 0)
		return STEP_WAIT;

	int r = flow_splice(&flow->upstream, &flow->client, &flow->to_guest,
	                    &exchange->response_left);
	if (r < 0)
		return flow_fail(flow, "%s", strerror(-r));
	exchange->body_is_whole = r == PUMP_SPENT;
	flow->upstream.ended = r == PUMP_ENDED;
	if (r == PUMP_YIELDED)
		flow_wake(flow);
	return r == PUMP_WAITING ? STEP_WAIT : STEP_AGAIN;
}

static enum step read_body(struct flow *flow, struct exchange *exchange)
{
	int more = exchange->inflater ? inflate_some(flow, exchange) : 0;
	AUTO_BUF struct buf piece = { 0 };
	struct error err;

	if (more != 0)
		return more > 0 ? STEP_AGAIN
		                : flow_fail(flow, "its compressed response is corrupt");
	if (exchange->body_is_whole)
		return finish(flow, exchange);
	if (buf_len(&flow->upstream.in) == 0) {
		if (!flow->upstream.ended)
			return STEP_WAIT;
		if (exchange->responses.request.framing == HTTP_UNTIL_CLOSE &&
		    !flow->upstream.broken)
			return finish(flow, exchange);
		/* The guest gets what came, and can tell from the framing that it is not all. */
		flow->outcome = xstrdup("its response was cut short");
		return flow_become(flow, step_finish);
	}
	int r = body_take(&exchange->responses, &exchange->response_left, &flow->upstream.in,
	                  exchange->inflater ? &exchange->compressed : &piece, &err);
	if (r < 0 && r != -EAGAIN)
		return flow_fail(flow, "%s", err.text);
	deliver(flow, exchange, buf_span(&piece), r == 0 && !exchange->inflater);
	exchange->body_is_whole = r == 0;
	return r == 0 && !exchange->inflater ? finish(flow, exchange) : STEP_AGAIN;
}

static enum step drain_tunnel(struct flow *flow, struct exchange *exchange)
{
	/* A frame has no delimiter at its end, so nothing can be held back once the host pauses. */
	bool pauses = !flow->upstream.readable || flow->upstream.ended;
	bool had_some = buf_len(&flow->upstream.in) > 0;

	deliver(flow, exchange, buf_span(&flow->upstream.in), pauses);
	buf_done(&flow->upstream.in);
	if (flow->upstream.ended)
		return flow_become(flow, step_finish);
	return had_some ? STEP_AGAIN : STEP_WAIT;
}

static enum step advance_once(struct flow *flow, struct exchange *exchange)
{
	if (exchange->response == RESPONSE_AWAITED)
		return read_head(flow, exchange);
	if (exchange->response == RESPONSE_IN_BODY)
		return read_body(flow, exchange);
	if (exchange->response == RESPONSE_TUNNEL)
		return drain_tunnel(flow, exchange);
	/* A host that speaks unasked, or hangs up, has ended the connection. */
	if (flow->upstream.ended || buf_len(&flow->upstream.in) > 0)
		return flow_become(flow, step_finish);
	return STEP_WAIT;
}

enum step responses_advance(struct flow *flow, struct exchange *exchange)
{
	if (can_splice(flow, exchange))
		return splice_body(flow, exchange);
	if (buf_len(&flow->client.out) >= SIDE_FULL)
		return STEP_WAIT;

	bool changed = side_fill(&flow->upstream), at_head = exchange->response == RESPONSE_AWAITED;
	enum step result = advance_once(flow, exchange);
	/* A small body leaves in the same packet as its head. */
	if (at_head && result == STEP_AGAIN && flow->step == step_http &&
	    exchange->response == RESPONSE_IN_BODY && advance_once(flow, exchange) == STEP_DONE)
		return STEP_DONE;
	return result == STEP_WAIT && changed ? STEP_AGAIN : result;
}
