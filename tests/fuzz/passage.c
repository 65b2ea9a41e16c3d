#include "fuzz/passage.h"

#include "base/alloc.h"
#include "fuzz/target.h"
#include "gateway/exchange.h"

#define RULES                                                                                      \
	"{\"allow\": ["                                                                            \
	"[{\"host\": \"a.test\", \"methods\": [\"GET\", \"HEAD\"], \"paths\": [\"/open/*\"]}],"    \
	"[{\"host\": \"a.test\", \"paths\": [\"/upload\"]}]]}"

static json_t *secret_new(const char *name, const char *placeholder, const char *value,
                          const char *host, const char *query)
{
	return json_pack("{s:s, s:s, s:s, s:[s], s:s*}", "name", name, "placeholder", placeholder,
	                 "value", value, "hosts", host, "query", query);
}

static bool configure(struct guest *guest, const char *header_rules)
{
	AUTO_JSON json_t *rules = json_loads(RULES, 0, NULL);
	AUTO_JSON json_t *configuration = json_pack(
		"{s:[o, o, o], s:{s:o*}}", "secrets",
		secret_new("TOKEN", TOKEN_PLACEHOLDER, TOKEN, "a.test:443", NULL),
		secret_new("QUERY_KEY", QUERY_KEY_PLACEHOLDER, QUERY_KEY, "a.test:443", "sig"),
		secret_new("OTHER", OTHER_TOKEN_PLACEHOLDER, OTHER_TOKEN, "b.test:443", NULL),
		"client", "headers", header_rules ? json_loads(header_rules, 0, NULL) : NULL);
	struct error err;

	REQUIRE(network_from_json(&guest->network, rules, &err) == 0);
	return credentials_configure(&guest->credentials, configuration, &err) == 0;
}

static void drain(struct buf *from, struct buf *to)
{
	buf_add(to, buf_span(from));
	buf_done(from);
}

/* Returns whether the connection is still open. The host speaks only once it has been asked. */
static bool advance(struct passage *passage, struct flow *flow, struct exchange *exchange)
{
	for (;;) {
		flow->protocol =
			exchange->response < RESPONSE_IN_BODY ? PROTOCOL_HTTP : PROTOCOL_OTHER;
		enum step step = requests_advance(flow, exchange);

		if (step == STEP_WAIT && flow->step == step_http &&
		    exchange->response != RESPONSE_UNASKED)
			step = responses_advance(flow, exchange);
		drain(&flow->upstream.out, &passage->to_host);
		drain(&flow->client.out, &passage->to_guest);
		if (step == STEP_DONE || flow->step != step_http)
			return false;
		if (step == STEP_WAIT)
			return true;
	}
}

static void converse(struct passage *passage, struct flow *flow, size_t first, size_t later)
{
	struct {
		struct span rest;
		struct side *link;
	} sides[] = { { passage->from_guest, &flow->client },
		      { passage->from_host, &flow->upstream } };
	AUTO_FREE struct exchange *exchange = NEW(struct exchange);
	bool is_open = true;

	http_parser_init_for(&exchange->requests, HTTP_PROXYING);
	http_parser_init_for(&exchange->responses, HTTP_READING_REPLIES);
	ARRAY_EACH(side, sides) {
		for (size_t size = first; is_open && side->rest.len > 0; size = later) {
			buf_add(&side->link->in, span_head(side->rest, size));
			side->rest = span_after(side->rest, size);
			is_open = advance(passage, flow, exchange);
		}
	}
	flow->upstream.ended = true;
	if (is_open && passage->from_host.len > 0)
		advance(passage, flow, exchange);
	exchange_conclude(flow, exchange);
	http_parser_done(&exchange->requests);
	http_parser_done(&exchange->responses);
}

void passage_run(struct passage *passage, size_t first, size_t later)
{
	static SSL_CTX *context;
	struct guest guest = { .control.fd = -1, .flag = "--allow" };
	struct flow flow = {
		.guest = &guest,
		.to = { .name = { "a.test" }, .port = passage->is_plain ? 80 : 443 },
		.step = step_http,
		.upstream.readable = true,
	};

	context = context ?: SSL_CTX_new(TLS_server_method());
	flow.client.tls = passage->is_plain ? NULL : SSL_new(context);
	passage->refused = !configure(&guest, passage->header_rules);
	flow.verdict = network_judge(&guest.network, NULL, &flow.to);
	if (!passage->refused)
		converse(passage, &flow, first, later);
	passage->refused |= flow.refused;

	timer_stop(&flow.deadline);
	timer_stop(&flow.wakeup);
	side_close(&flow.client);
	side_close(&flow.upstream);
	free(flow.outcome);
	credentials_done(&guest.credentials);
	network_done(&guest.network);
	strv_done(&guest.reported);
}

void passage_done(struct passage *passage)
{
	buf_done(&passage->to_host);
	buf_done(&passage->to_guest);
}
