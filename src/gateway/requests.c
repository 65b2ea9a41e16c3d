/* Each request is judged by itself, also on a connection that earlier ones have used. */
#include "base/alloc.h"
#include "gateway/exchange.h"
#include "gateway/sigv4.h"

#define SIGNED_BODY_MAX (16 * MIB)
#define HELD_PER_SANDBOX_MAX (64 * MIB)

static bool host_agrees(const struct http_request *request, const struct destination *to)
{
	struct span header = http_header(request, "Host"), host, port;
	struct destination named = { .port = to->port };

	return !header.data ||
	       (authority_split(header, &host, &port) && destination_parse_host(host, &named) &&
	        destination_same_host(&named, to) &&
	        (!port.data || (port_parse(port, &named.port) && named.port == to->port)));
}

/* Some frameworks take the method or the path from these instead, however they are spelled. */
static bool overrides_itself(const struct outgoing *request)
{
	static const char *const names[] = { "x-http-method-override", "x-http-method",
		                             "x-method-override",      "x-original-url",
		                             "x-rewrite-url",          NULL };
	AUTO_FREE char *method = NULL;

	for (size_t i = 0; i < request->count; i++)
		if (header_name_has(request->headers[i].name, names, true))
			return true;
	return !http_query(request->query, "_method", &method) || method;
}

/* After a client's header rule has been applied, which could undo a narrowing too. */
static int check(const struct flow *flow, const struct exchange *exchange, struct error *err)
{
	const struct http_request *request = &exchange->requests.request;
	bool only_reads =
		strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
	/* A WebSocket starts as a GET, but sends all it likes. */
	const char *method = exchange->wants_websocket ? "WEBSOCKET" : request->method;

	if (!flow->granted_by && !host_agrees(request, &flow->to))
		return error_set(err, -EACCES, "its Host header names another server, %.*s",
		                 SPAN_SHOWN(http_header(request, "Host")));
	if (!flow->verdict.narrowed)
		return 0;
	if (only_reads && request->framing != HTTP_NO_BODY)
		return error_set(err, -EACCES, "no rule for that host allows a %s with a body",
		                 method);
	if (overrides_itself(&exchange->outgoing) ||
	    !network_permits_request(&flow->guest->network, &flow->to, method, request->path))
		return error_set(err, -EACCES, "no rule for that host allows %s %.*s", method,
		                 SPAN_SHOWN(request->path));
	return 0;
}

static int prepare(struct flow *flow, struct exchange *exchange, struct error *err)
{
	const struct http_request *request = &exchange->requests.request;
	const struct credentials *credentials = &flow->guest->credentials;
	const struct header_rule *rule = credentials_header_rule(credentials, &flow->to);
	struct outgoing *out = &exchange->outgoing;

	outgoing_init(out, request);
	exchange->is_last = !request->keep_alive || request->is_old || flow->has_one_request;
	exchange->wants_websocket = strcmp(request->method, "GET") == 0 &&
	                            request->framing == HTTP_NO_BODY &&
	                            span_is_nocase(http_header(request, "Upgrade"), "websocket");
	exchange->redacts = credentials_guard(credentials, &flow->to) ||
	                    (rule && json_object_size(rule->secrets) > 0);
	if (!outgoing_find(out, "Host"))
		outgoing_set(out, "Host",
		             outgoing_keep(out, span_of(destination_format(&flow->to).text)));
	if (request->framing == HTTP_CHUNKED)
		outgoing_set(out, "Transfer-Encoding", SPAN("chunked"));
	if (exchange->wants_websocket) {
		outgoing_set(out, "Upgrade", SPAN("websocket"));
		outgoing_set(out, "Connection", SPAN("Upgrade"));
	} else if (exchange->is_last) {
		outgoing_set(out, "Connection", SPAN("close"));
	}
	/* What is compressed cannot be searched as it passes. */
	if (exchange->redacts) {
		outgoing_set(out, "Accept-Encoding", SPAN("identity"));
		outgoing_remove(out, "Sec-WebSocket-Extensions");
	}
	return credentials_apply(credentials, &flow->to, flow->client.tls != NULL, out, err);
}

static enum step send_bytes(struct flow *flow, struct span bytes)
{
	if (bytes.len > flow_allowance(flow))
		return flow_refuse_for_cap(flow);
	flow_spend(flow, bytes.len);
	buf_add(&flow->upstream.out, bytes);
	return STEP_AGAIN;
}

static int sign(struct flow *flow, struct exchange *exchange, struct error *err)
{
	const struct credentials *all = &flow->guest->credentials;
	const struct credential *key_id = credentials_find(all, AWS_KEY_ID, &flow->to);
	const struct credential *key = credentials_find(all, AWS_SECRET_KEY, &flow->to);

	if (!key_id || !key)
		return error_set(err, -EACCES, "there is no " AWS_SECRET_KEY " for that host");
	outgoing_note_injection(&exchange->outgoing, key->name);
	return sigv4_sign(&exchange->outgoing, buf_span(&exchange->held_body), key_id->value,
	                  key->value, err);
}

/* With all of the body, if that was held. */
static enum step send_head(struct flow *flow, struct exchange *exchange, bool body_is_whole)
{
	const struct http_request *request = &exchange->requests.request;
	struct span body = buf_span(&exchange->held_body);
	AUTO_BUF struct buf bytes = { 0 };
	struct error err;

	if (exchange->outgoing.needs_signing && sign(flow, exchange, &err) < 0)
		return flow_refuse(flow, "%s", err.text);
	outgoing_write(&exchange->outgoing, &bytes);
	if (request->framing == HTTP_CHUNKED && body_is_whole) {
		body_add_chunk(&bytes, body);
		buf_add(&bytes, LAST_CHUNK);
	} else {
		buf_add(&bytes, body);
	}
	/* Better none of a request than a part. */
	if (exchange->request_left >
	    flow_allowance(flow) - MIN(buf_len(&bytes), flow_allowance(flow)))
		return flow_refuse_for_cap(flow);
	exchange_drop_held_body(flow, exchange);
	exchange->request = body_is_whole ? REQUEST_SENT : REQUEST_IN_BODY;
	exchange->response = RESPONSE_AWAITED;
	exchange->responses.answers_head = strcmp(request->method, "HEAD") == 0;
	return send_bytes(flow, buf_span(&bytes));
}

static enum step read_head(struct flow *flow, struct exchange *exchange)
{
	const struct http_request *request = &exchange->requests.request;
	struct span in = buf_span(&flow->client.in);
	struct error err;
	int r = in.len > 0 ? http_parse_head(&exchange->requests, &in, &err) : -EAGAIN;

	if (r == -EAGAIN)
		return flow->client.ended ? flow_become(flow, step_finish) : STEP_WAIT;
	if (r < 0)
		return flow_refuse(flow, "%s", err.text);
	buf_consume(&flow->client.in, buf_len(&flow->client.in) - in.len);
	exchange->request = REQUEST_HELD;
	exchange->request_left = request->framing == HTTP_BY_LENGTH ? request->length : 0;
	if (prepare(flow, exchange, &err) < 0 || check(flow, exchange, &err) < 0)
		return flow_refuse(flow, "%s", err.text);

	if (request->framing == HTTP_NO_BODY || !exchange->outgoing.needs_signing ||
	    !sigv4_needs_body(&exchange->outgoing))
		return send_head(flow, exchange, request->framing == HTTP_NO_BODY);
	if (outgoing_find(&exchange->outgoing, "Expect"))
		buf_add(&flow->client.out, SPAN("HTTP/1.1 100 Continue\r\n\r\n"));
	outgoing_remove(&exchange->outgoing, "Expect");
	return STEP_AGAIN;
}

static enum step read_body(struct flow *flow, struct exchange *exchange)
{
	bool is_held = exchange->request == REQUEST_HELD;
	AUTO_BUF struct buf piece = { 0 }, framed = { 0 };
	struct error err;

	if (buf_len(&flow->client.in) == 0)
		return flow->client.ended && buf_len(&flow->upstream.out) == 0 ? STEP_DONE
		                                                               : STEP_WAIT;
	if (buf_len(&flow->upstream.out) >= SIDE_FULL)
		return STEP_WAIT;

	size_t held_before = buf_len(&exchange->held_body);
	int r = body_take(&exchange->requests, &exchange->request_left, &flow->client.in,
	                  is_held ? &exchange->held_body : &piece, &err);
	flow->guest->held_bytes += buf_len(&exchange->held_body) - held_before;
	if (r < 0 && r != -EAGAIN)
		return flow_refuse(flow, "%s", err.text);
	if (buf_len(&exchange->held_body) > SIGNED_BODY_MAX)
		return flow_refuse(flow, "a body of more than 16M cannot be signed for AWS without "
		                         "an X-Amz-Content-Sha256 header");
	if (is_held && flow->guest->held_bytes > HELD_PER_SANDBOX_MAX)
		return flow_refuse(flow, "more than 64M is waiting to be signed for AWS");
	if (is_held)
		return r == 0 ? send_head(flow, exchange, true) : STEP_AGAIN;
	if (r == 0)
		exchange->request = REQUEST_SENT;
	if (exchange->requests.request.framing != HTTP_CHUNKED)
		return send_bytes(flow, buf_span(&piece));
	body_add_chunk(&framed, buf_span(&piece));
	buf_add(&framed, r == 0 ? LAST_CHUNK : SPAN(""));
	return send_bytes(flow, buf_span(&framed));
}

static enum step feed_tunnel(struct flow *flow)
{
	AUTO_BUF struct buf bytes = { 0 };

	if (buf_len(&flow->client.in) == 0 || buf_len(&flow->upstream.out) >= SIDE_FULL)
		return STEP_WAIT;
	bytes = TAKE(flow->client.in, (struct buf){ 0 });
	return send_bytes(flow, buf_span(&bytes));
}

enum step requests_advance(struct flow *flow, struct exchange *exchange)
{
	if (exchange->response == RESPONSE_TUNNEL)
		return feed_tunnel(flow);
	if (exchange->request == REQUEST_AWAITED)
		return buf_len(&flow->client.out) < SIDE_FULL ? read_head(flow, exchange)
		                                              : STEP_WAIT;
	return exchange->request == REQUEST_SENT ? STEP_WAIT : read_body(flow, exchange);
}
