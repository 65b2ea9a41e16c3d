/*
 * Where connections cannot be captured, a guest says where each is going, as to an HTTP proxy. Only
 * that much is read here; from then on it is treated like one that was captured.
 *
 * Anyone on the machine may be able to reach such a listener, and use the sandbox's secrets through
 * it. So a request must carry the sandbox's token.
 */
#include "base/text.h"
#include "gateway/flow.h"

#define REQUEST_WITHIN_MS 10000
#define ESTABLISHED SPAN("HTTP/1.1 200 Connection established\r\n\r\n")
#define TOKEN_WANTED                                                                               \
	"407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"hutch\""

/* Not a refusal to report: some clients always try without the token first. */
static enum step turn_away(struct flow *flow, const char *status, const char *reason)
{
	buf_format(&flow->client.out,
	           "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
	           "Connection: close\r\n\r\nhutch: %s.\n",
	           status, strlen(reason) + strlen("hutch: .\n"), reason);
	return flow_wind_up(flow);
}

static bool has_token(const struct http_request *request, const char *token)
{
	struct span value = http_header(request, "Proxy-Authorization"), user;
	AUTO_BUF struct buf login = { 0 };

	if (!*token || !span_is_nocase(span_head(value, 6), "Basic ") ||
	    !text_decode_base64(&login, span_trim(span_after(value, 6))))
		return false;
	struct span password = buf_span(&login);
	return span_take_until(&password, ':', &user) &&
	       span_equal_secret(password, span_of(token));
}

/* `rest` is what follows the host and port in a URL. */
static bool read_target(struct span target, bool is_tunnel, struct destination *out,
                        struct span *rest)
{
	struct destination to = { .port = 80 };
	struct span authority = target, host, port;

	if (!is_tunnel) {
		if (!span_is_nocase(span_head(target, 7), "http://"))
			return false;
		target = span_after(target, 7);
		authority = span_head(
			target, MIN(span_find(target, SPAN("/")), span_find(target, SPAN("?"))));
	}
	if (!authority_split(authority, &host, &port) || !destination_parse_host(host, &to) ||
	    (port.data ? !port_parse(port, &to.port) : is_tunnel))
		return false;
	if (strcmp(to.name.text, "localhost") == 0)
		destination_parse_host(SPAN("127.0.0.1"), &to);
	*rest = span_after(target, authority.len);
	*out = to;
	return true;
}

/* Puts the head back as the guest would have sent it to the host itself. */
static void restate(struct flow *flow, const struct http_parser *parser, struct span path)
{
	struct span head = buf_span(&parser->head);

	buf_format(&flow->client.in, "%s %s", parser->request.method,
	           span_is(span_head(path, 1), "/") ? "" : "/");
	buf_add(&flow->client.in, span_after(head, (size_t)(path.data - head.data)));
}

enum step step_proxy(struct flow *flow)
{
	static char bytes[HTTP_HEAD_MAX + 2];
	CLEANUP(http_parser_done) struct http_parser parser;
	ssize_t len = side_peek(&flow->client, bytes, sizeof(bytes));
	struct span in = { bytes, (size_t)MAX(len, 0) }, path;
	struct error err;

	http_parser_init_for(&parser, HTTP_ASKED_AS_PROXY);
	int r = http_parse_head(&parser, &in, &err);
	if (r == -EAGAIN) {
		if (!timer_active(&flow->deadline) && !flow->is_late)
			flow_set_deadline(flow, REQUEST_WITHIN_MS);
		return flow->is_late || flow->client.peer_closing ? STEP_DONE : STEP_WAIT;
	}
	if (r < 0)
		return turn_away(flow, "400 Bad Request", err.text);
	if (!has_token(&parser.request, flow->guest->proxy_token))
		return turn_away(flow, TOKEN_WANTED,
		                 "this proxy wants the user and password that are in HTTPS_PROXY");

	bool is_tunnel = strcmp(parser.request.method, "CONNECT") == 0;
	if (!read_target(parser.request.target, is_tunnel, &flow->to, &path))
		return turn_away(flow, "400 Bad Request",
		                 "this proxy takes CONNECT HOST:PORT, or a whole http:// URL");
	/* No more than the head: what follows it in a tunnel is looked at where it lies. */
	if (recv(flow->client.watch.fd, bytes, (size_t)len - in.len, 0) <= 0)
		return STEP_DONE;

	flow_step *next = flow_judge(flow);
	if (flow->refused) {
		flow->protocol = PROTOCOL_HTTP;
		return flow_break_off(flow);
	}
	if (is_tunnel)
		return socket_send(flow->client.watch.fd, ESTABLISHED, NULL, 0) < 0
		               ? STEP_DONE
		               : flow_become(flow, next);
	restate(flow, &parser, path);
	flow->has_one_request = true;
	return flow_become(flow, next == step_sniff ? step_http : next);
}
