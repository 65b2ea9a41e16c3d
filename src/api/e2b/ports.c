/* Admits a request to a sandbox's port, and keeps our own credentials out of it. */
#include "api/e2b/ports.h"

#include "api/e2b/caller.h"
#include "api/e2b/ingress.h"
#include "base/alloc.h"
#include "base/text.h"
#include "http/listener.h"
#include "http/relay.h"
#include "sandbox/port.h"
#include "sandbox/tenants.h"

#define TRAFFIC_TOKEN_HEADER "E2B-Traffic-Access-Token"
#define KEY_PREFIX "e2b_"
#define SECRET_DIGITS 40

struct visit {
	struct list link;
	const struct fleet *fleet;
	const struct e2b_front *front;
	struct http_exchange *exchange;
	struct e2b_addressee to; /* it borrows from the request */
	struct port_connection *connection;
	struct relay *relay;
	const struct sandbox_info *info; /* only while the request's head is written */
};

static struct list visits = LIST_INIT(visits);

static uint16_t read_port(struct span digits)
{
	uint64_t port;

	return span_to_u64(digits, &port) && port <= UINT16_MAX ? (uint16_t)port : 0;
}

struct e2b_addressee e2b_addressee(const struct e2b_front *front,
                                   const struct http_request *request)
{
	struct span host = http_header(request, "Host"), rest = host, label, digits;
	struct span port = http_header(request, "E2b-Sandbox-Port");

	if (span_take_until(&rest, '.', &label) && span_take_until(&label, '-', &digits) &&
	    span_to_u64(digits, &(uint64_t){ 0 }) &&
	    (host_is_named(rest, front->domain) || host_is_loopback(host)))
		return (struct e2b_addressee){ label, read_port(digits), true };
	return (struct e2b_addressee){ http_header(request, "E2b-Sandbox-Id"),
		                       port.data ? read_port(port) : ENVD_PORT };
}

bool e2b_host_is_ours(const struct e2b_front *front, const struct http_request *request)
{
	struct span host = http_header(request, "Host"), parent = host, label;

	return !front->on_loopback || host_is_loopback(host) ||
	       host_is_named(host, front->domain) ||
	       (span_take_until(&parent, '.', &label) && host_is_named(parent, front->domain));
}

static bool is_token_of(const struct sandbox_info *info, struct span text)
{
	return span_equal_secret(text, span_of(info->token)) ||
	       span_equal_secret(text, span_of(info->traffic_token));
}

static bool is_token_of_any(struct span text)
{
	for (struct fleet *fleet = NULL; (fleet = tenants_next_fleet(fleet));)
		for (struct sandbox *other = NULL; (other = fleet_next_any(fleet, other));)
			if (is_token_of(sandbox_info(other), text))
				return true;
	return false;
}

/* A key is known by its form, so that one which is revoked, or is for E2B itself, counts too. */
static bool holds_credential(const struct sandbox_info *info, struct span text)
{
	for (size_t end = 1, digits = 0; end <= text.len; end++) {
		char last = text.data[end - 1];

		digits = last && strchr(ALPHABET_HEX, last) ? digits + 1 : 0;
		if (digits >= SECRET_DIGITS &&
		    (span_ends_with(span_head(text, end - SECRET_DIGITS), KEY_PREFIX) ||
		     is_token_of(info, span_after(span_head(text, end), end - SECRET_DIGITS))))
			return true;
	}
	return false;
}

/* Mostly by value: an app may well have an X-API-Key or an X-Access-Token of its own. */
static bool withholds(void *owner, const struct http_header *header)
{
	const struct visit *visit = owner;
	const struct sandbox_info *info = visit->info;
	struct span value = header->value, login = span_trim(span_after(value, strlen("Basic ")));
	AUTO_BUF struct buf decoded = { 0 };

	if (span_is_nocase(header->name, TRAFFIC_TOKEN_HEADER) ||
	    span_is_nocase(header->name, "E2b-Sandbox-Id") ||
	    span_is_nocase(header->name, "E2b-Sandbox-Port"))
		return true;
	/* That search is long, so a request gets only one. */
	if (span_is_nocase(header->name, "X-Access-Token") && value.len == SECRET_DIGITS)
		return value.data !=
		               http_header(http_request(visit->exchange), "X-Access-Token").data ||
		       is_token_of_any(value);
	if (span_is_nocase(span_head(value, strlen("Basic ")), "Basic "))
		text_decode_base64(&decoded, login);
	return holds_credential(info, value) || holds_credential(info, buf_span(&decoded));
}

/* The SDKs know the 502s by their words. */
static void refuse(struct http_exchange *exchange, const struct e2b_addressee *to, int status,
                   const char *message, bool names_port)
{
	AUTO_JSON json_t *body = json_pack(
		"{s:o, s:s, s:o*, s:i}", "sandboxId", json_text(span_head(to->id, 64)), "message",
		message, "port", names_port ? json_integer(to->port) : NULL, "code", status);
	AUTO_BUF struct buf text = { 0 };

	json_add(&text, body);
	http_dismiss(exchange);
	http_respond(exchange, status, "application/json", buf_span(&text));
}

static void explain(struct http_exchange *exchange, const struct e2b_addressee *to,
                    enum port_end end, const struct error *err)
{
	if (end == PORT_NOT_OPEN) {
		refuse(exchange, to, 502, "The sandbox is running but port is not open", true);
	} else if (end == PORT_SANDBOX_GONE) {
		refuse(exchange, to, 502, "The sandbox was not found", false);
	} else {
		http_add_header(exchange, "Retry-After", "1");
		http_respond_error(exchange, 429, "%s", err->text);
	}
}

static void visit_free(void *owner)
{
	struct visit *visit = owner;

	if (visit->connection)
		port_close(visit->connection);
	list_remove(&visit->link);
	free(visit);
}

static void visit_end(struct visit *visit, enum port_end end, const struct error *err)
{
	if (!visit->relay || relay_cancel(visit->relay))
		explain(visit->exchange, &visit->to, end, err);
	visit_free(visit);
}

static void on_port_ended(void *owner, enum port_end end, const struct error *err)
{
	((struct visit *)owner)->connection = NULL;
	visit_end(owner, end, err);
}

void e2b_end_visits(const struct fleet *fleet)
{
	LIST_EACH(link, &visits) {
		struct visit *visit = CONTAINER_OF(link, struct visit, link);

		if (visit->fleet == fleet)
			visit_end(visit, PORT_SANDBOX_GONE, NULL);
	}
}

static void on_connected(void *owner, const struct sandbox *sandbox, int fd)
{
	struct visit *visit = owner;
	const struct sandbox_info *info = visit->info = sandbox_info(sandbox);
	const struct http_request *request = http_request(visit->exchange);
	AUTO_FREE char *own = xformat("%u-%s.%s", visit->to.port, info->id, visit->front->domain);
	AUTO_FREE char *mask = ingress_masked_host(info->rules, visit->to.port);
	struct span host = http_header(request, "Host");

	if (!visit->to.by_host || holds_credential(info, host))
		host = span_of(own);
	const struct relay_plan plan = {
		.host = mask ? span_of(mask) : host,
		.asked_host = mask ? host : span_of(NULL),
		.is_secure = caller_is_secure(visit->exchange),
		.over_tls = ingress_has_tls(info->rules, visit->to.port),
		.withholds = withholds,
		.ended = visit_free,
		.owner = visit,
	};
	visit->relay = relay_start(visit->exchange, fd, &plan);
	visit->info = NULL;
}

static void visit_start(const struct e2b_front *front, struct http_exchange *exchange,
                        const struct e2b_addressee *to, struct sandbox *sandbox)
{
	static const struct http_exchange_ops waiting = { .closed = visit_free };
	static const struct port_ops ops = { on_connected, on_port_ended };
	AUTO_FREE struct visit *visit = NEW(struct visit);
	/* The other half of the server's connections is left for the API. */
	const struct port_request request = { sandbox, to->port, http_connections_max() / 2, &ops,
		                              visit };
	struct error err;

	*visit = (struct visit){
		.fleet = sandbox_fleet(sandbox), .front = front, .exchange = exchange, .to = *to
	};
	int r = port_open(&request, &visit->connection, &err);
	if (r < 0) {
		explain(exchange, to, r == -EBUSY ? PORT_BUSY : PORT_SANDBOX_GONE, &err);
		return;
	}
	list_append(&visits, &visit->link);
	http_pause_body(exchange, true);
	http_bind(exchange, &waiting, TAKE_PTR(visit));
}

void e2b_proxy_port(const struct e2b_front *front, struct http_exchange *exchange,
                    const struct e2b_addressee *to)
{
	const struct http_request *request = http_request(exchange);
	struct span token = http_header(request, TRAFFIC_TOKEN_HEADER);
	AUTO_FREE char *id = span_dup(to->id);
	struct sandbox *sandbox = tenants_find_sandbox(id);
	const struct sandbox_info *info = sandbox ? sandbox_info(sandbox) : NULL;

	/* The URL is then the API's, and no cache may keep a guest's answer for it. */
	if (!to->by_host)
		http_add_header(exchange, "Vary", "E2b-Sandbox-Id, E2b-Sandbox-Port");
	if (to->port == 0)
		refuse(exchange, to, 400, "the sandbox's port must be from 1 to 65535", false);
	else if (!sandbox)
		explain(exchange, to, PORT_SANDBOX_GONE, NULL);
	else if (ingress_is_private(info->rules) &&
	         (token.len == 0 || !span_equal_secret(token, span_of(info->traffic_token))))
		refuse(exchange, to, 403,
		       "the sandbox's traffic access token is missing or wrong; send it in "
		       "the header " TRAFFIC_TOKEN_HEADER,
		       false);
	else if (holds_credential(info, request->target))
		refuse(exchange, to, 400,
		       "the URL holds an API key or a sandbox's token, which the sandbox must not "
		       "see",
		       false);
	else if (strcmp(request->method, "CONNECT") == 0)
		refuse(exchange, to, 501, "CONNECT is not passed to a sandbox; use Upgrade", false);
	else
		visit_start(front, exchange, to, sandbox);
}
