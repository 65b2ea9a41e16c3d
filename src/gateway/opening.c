/*
 * The start of a connection: what does the guest speak, and does the name in that agree with the
 * one that was allowed? Many names share an address, so a name that went unchecked could be any.
 *
 * On the web's ports, and for hosts whose requests must be read, the guest has to speak TLS or
 * HTTP, and nothing is dialled until it has. Elsewhere the server may be the one to speak first, so
 * a guest that is quiet for a moment is connected anyway, and checked if it is still the first to
 * speak.
 */
#include "gateway/flow.h"
#include "gateway/tls.h"

#define QUIET_MS 30
#define FIRST_WORDS_WITHIN_MS 60000
/* Time for a client that speaks first to do so, and get an explanation. */
#define REFUSED_WAIT_MS 100
#define REFUSED_WEB_WAIT_MS 5000

static bool needs_reading(const struct flow *flow)
{
	const struct credentials *credentials = &flow->guest->credentials;

	return flow->verdict.narrowed || credentials_guard(credentials, &flow->to) ||
	       (flow->protocol == PROTOCOL_TLS && credentials_header_rule(credentials, &flow->to));
}

static bool is_on_web_port(const struct flow *flow)
{
	return flow->to.port == 80 || flow->to.port == 443;
}

static bool must_speak_web(const struct flow *flow)
{
	const struct credentials *all = &flow->guest->credentials;

	for (const struct credential *item = all->items; item < all->items + all->count; item++)
		if (credential_is_for(item, &flow->to))
			return true;
	return flow->verdict.narrowed ||
	       (is_on_web_port(flow) && (*flow->to.name.text || needs_reading(flow)));
}

/* By its address, under a broader rule, a guest could otherwise get round them. */
static bool has_own_rules(const struct flow *flow, const struct hostname *name)
{
	const struct destination named = { .name = *name, .port = flow->to.port };
	struct verdict verdict = network_judge(&flow->guest->network, NULL, &named);

	return verdict.narrowed || (verdict.cap && verdict.cap != flow->verdict.cap) ||
	       credentials_guard(&flow->guest->credentials, &named);
}

static enum step go_on_with_tls(struct flow *flow, const struct hostname *server_name)
{
	bool is_checked =
		*flow->to.name.text || needs_reading(flow) || has_own_rules(flow, server_name);

	if (is_checked && *server_name->text && strcmp(server_name->text, flow->to.name.text) != 0)
		return flow_refuse(flow, "its TLS asks for another server, %s", server_name->text);
	if (!needs_reading(flow))
		return flow_become(flow, step_relay);

	SSL *tls = tls_towards_guest(&flow->to);
	if (!tls)
		return flow_fail(flow, "cannot make a certificate");
	side_start_tls(&flow->client, tls);
	return flow_become(flow, step_http);
}

static enum step go_on(struct flow *flow, const struct hostname *server_name)
{
	if (flow->protocol == PROTOCOL_TLS)
		return go_on_with_tls(flow, server_name);
	if (flow->protocol == PROTOCOL_HTTP && (*flow->to.name.text || needs_reading(flow)))
		return flow_become(flow, step_http);
	if (must_speak_web(flow) || (flow->protocol == PROTOCOL_BAD_TLS && *flow->to.name.text))
		return flow_refuse(flow, "it speaks neither well-formed TLS nor HTTP/1, so its "
		                         "destination cannot be checked");
	return flow_become(flow, step_relay);
}

static uint64_t patience_ms(const struct flow *flow)
{
	if (flow->refused)
		return is_on_web_port(flow) ? REFUSED_WEB_WAIT_MS : REFUSED_WAIT_MS;
	return must_speak_web(flow) ? FIRST_WORDS_WITHIN_MS : QUIET_MS;
}

/* The guest has said nothing, or not enough. */
static enum step await_either(struct flow *flow, struct span heard)
{
	bool is_tls = span_is(span_head(heard, 1), "\x16");
	bool may_be_web = is_tls || span_find(heard, SPAN(" /")) != SIZE_MAX;
	char byte;

	if (!timer_active(&flow->deadline) && !flow->is_late)
		flow_set_deadline(flow, patience_ms(flow));
	if (!flow->is_late && !flow->client.peer_closing)
		return STEP_WAIT;
	if (flow->refused)
		return flow_break_off(flow);
	if (must_speak_web(flow))
		return STEP_DONE;
	/* A few capitals with no line's end are all that some protocols ever send. */
	if (flow->client.peer_closing || (heard.len > 0 && !may_be_web)) {
		flow->protocol = is_tls ? PROTOCOL_BAD_TLS : PROTOCOL_OTHER;
		return go_on(flow, NULL);
	}
	int r = dial_step(flow);
	if (r < 0)
		return flow_break_off(flow);
	if (r > 0 && side_peek(&flow->upstream, &byte, 1) != -EAGAIN)
		return flow_become(flow, step_relay);
	return STEP_WAIT;
}

enum step step_sniff(struct flow *flow)
{
	static char bytes[SNIFF_MAX];
	struct hostname server_name;

	if (flow->granted_by)
		return flow_become(flow, step_relay);

	ssize_t len = side_peek(&flow->client, bytes, sizeof(bytes));
	if (len < 0 && len != -EAGAIN)
		return STEP_DONE;
	struct span heard = { bytes, (size_t)MAX(len, 0) };
	flow->protocol = sniff(heard, &server_name);
	if (flow->protocol == PROTOCOL_UNDECIDED)
		return await_either(flow, heard);
	return flow->refused ? flow_break_off(flow) : go_on(flow, &server_name);
}
