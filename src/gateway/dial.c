/* From an allowed destination to a connected socket. The address that is vetted is the one dialled.
 */
#include "base/alloc.h"
#include "gateway/audit.h"
#include "gateway/company.h"
#include "gateway/flow.h"
#include "gateway/sockets.h"

/* An address that is silent gets less time while there is another to try. */
#define PATIENCE_MS 3000
#define LAST_PATIENCE_MS 30000
#define PROXY_REPLY_MAX (8 * KIB)
#define SOCKS_PREFIX "the sandbox's egress proxy: "

static void fail(struct flow *flow, char *outcome)
{
	flow->dial.state = DIAL_FAILED;
	timer_stop(&flow->dial.patience);
	if (flow->outcome)
		free(outcome);
	else
		flow->outcome = outcome;
}

static const struct destination *first_hop(const struct flow *flow)
{
	return flow->dial.uses_socks ? &flow->guest->socks.at : &flow->dial.target;
}

static void on_impatient(struct timer *timer)
{
	struct flow *flow = CONTAINER_OF(timer, struct flow, dial.patience);

	flow->dial.error = ETIMEDOUT;
	flow_wake(flow);
}

static void try_next_address(struct flow *flow)
{
	struct dial *dial = &flow->dial;
	uint16_t port = dial->proxy ? dial->proxy->at.port : first_hop(flow)->port;

	side_disconnect(&flow->upstream);
	while (dial->tried < dial->found.count) {
		dial->address = dial->found.addresses[dial->tried++];

		int fd = socket_dial(&dial->address, port);
		dial->error = -MIN(fd, 0);
		if (fd < 0)
			continue;
		dial->state = DIAL_CONNECTING;
		side_open(&flow->upstream, fd, flow_on_upstream);
		timer_start(&dial->patience,
		            dial->tried < dial->found.count ? PATIENCE_MS : LAST_PATIENCE_MS,
		            on_impatient);
		return;
	}
	fail(flow, xformat("%s%s",
	                   dial->proxy        ? "the proxy in HTTPS_PROXY: "
	                   : dial->uses_socks ? SOCKS_PREFIX
	                                      : "",
	                   dial->error                ? strerror(dial->error)
	                   : dial->found.no_such_name ? "there is no such name"
	                                              : "the name could not be looked up"));
}

static void refuse_address(struct flow *flow, const char *kind)
{
	bool is_operators = strcmp(kind, REFUSED_BY_CLIENT) != 0, has_name = *flow->to.name.text;
	AUTO_BUF struct buf reason = { 0 };

	/* The guest hears this, and need not learn where an inner name points. */
	buf_format(&reason, "its address is %s", kind);
	if (is_operators && has_name)
		buf_format(&reason, "; the operator can name it, with --resolve %s=ADDR",
		           flow->to.name.text);
	flow_note_refusal(flow, buf_string(&reason), is_operators && !has_name);
	flow->dial.state = DIAL_FAILED;
}

/* Keeps the addresses that may be dialled. False if there were some, and none is left. */
static bool vet(struct flow *flow, struct lookup_result *found)
{
	const struct guest *guest = flow->guest;
	const char *refusal = NULL;
	size_t kept = 0;

	for (size_t i = 0; i < found->count; i++) {
		const struct ip *ip = &found->addresses[i];
		const char *kind =
			flow->granted_by
				? NULL
				: network_refuse_address(&guest->network, &guest->client, &flow->to,
		                                         ip, !ip_special_kind(ip) && ip_is_own(ip));
		if (kind)
			refusal = kind;
		else
			found->addresses[kept++] = *ip;
	}
	/* A proxy chooses among the addresses itself, so all must pass. */
	if (refusal && (kept == 0 || flow->dial.proxy || flow->dial.uses_socks)) {
		refuse_address(flow, refusal);
		return false;
	}
	found->count = kept;
	return true;
}

/* The client's own rules do not apply to its proxy, but the operator's do. */
static bool vet_socks(struct flow *flow, const struct lookup_result *found)
{
	const struct guest *guest = flow->guest;
	struct error err;

	if (socks_proxy_check(&guest->socks, &guest->network, &err) < 0) {
		fail(flow, xstrdup(err.text));
		return false;
	}
	for (const struct ip *ip = found->addresses; ip < found->addresses + found->count; ip++) {
		const char *kind =
			network_refuse_address(&guest->network, NULL, &guest->socks.at, ip,
		                               !ip_special_kind(ip) && ip_is_own(ip));

		if (kind) {
			fail(flow, xformat(SOCKS_PREFIX "its address is %s", kind));
			return false;
		}
	}
	return true;
}

static void find(struct flow *flow, const struct destination *wanted);

static void on_found(struct lookup_waiter *waiter, const struct lookup_result *result)
{
	struct flow *flow = CONTAINER_OF(waiter, struct flow, dial.waiter);
	struct dial *dial = &flow->dial;

	flow_wake(flow);
	dial->found = *result;
	if (dial->state == DIAL_FINDING_HOST) {
		if (!vet(flow, &dial->found))
			return;
		if (flow->verdict.rule)
			report_reached(flow->guest, &flow->to);
	} else if (dial->state == DIAL_FINDING_SOCKS && !vet_socks(flow, &dial->found)) {
		return;
	}
	/* Behind a proxy, a name that we cannot look up may be one that it can. */
	if (dial->found.not_tried) {
		dial->found.count = 0;
		try_next_address(flow);
	} else if (dial->state == DIAL_FINDING_HOST && dial->uses_socks) {
		dial->state = DIAL_FINDING_SOCKS;
		find(flow, first_hop(flow));
	} else if (dial->state != DIAL_FINDING_PROXY && dial->proxy) {
		dial->state = DIAL_FINDING_PROXY;
		find(flow, &dial->proxy->at);
	} else {
		try_next_address(flow);
	}
}

static void find(struct flow *flow, const struct destination *wanted)
{
	const struct ip *mapped = network_find_mapping(&flow->guest->network, &wanted->name);
	const struct lookup_result given = { { mapped ? *mapped : wanted->ip }, 1 };
	const struct lookup_result *known = &given;

	flow->dial.waiter.done = on_found;
	if (!mapped && *wanted->name.text)
		known = lookups_find(&flow->guest->lookups, &wanted->name, &flow->dial.waiter);
	if (known)
		on_found(&flow->dial.waiter, known);
}

static void on_socks(void *flow)
{
	flow_wake(flow);
}

static void connected(struct flow *flow)
{
	struct dial *dial = &flow->dial;

	timer_stop(&dial->patience);
	dial->state = dial->uses_socks ? DIAL_ASKING_SOCKS : DIAL_CONNECTED;
	if (!dial->uses_socks)
		return;
	const struct socks_request request = { &flow->guest->socks, &dial->target, on_socks, flow };
	dial->socks = socks_start(watch_release(&flow->upstream.watch), &request);
	side_disconnect(&flow->upstream);
	timer_start(&dial->patience, LAST_PATIENCE_MS, on_impatient);
}

static void check_socks(struct flow *flow)
{
	struct dial *dial = &flow->dial;
	struct error err = { .text = "it gave no answer" };
	int fd = socks_take_socket(dial->socks, &err);

	if (fd >= 0) {
		side_open(&flow->upstream, fd, flow_on_upstream);
		dial->state = DIAL_CONNECTED;
		timer_stop(&dial->patience);
	} else if (fd != -EAGAIN || dial->error) {
		fail(flow, xformat(SOCKS_PREFIX "%s", err.text));
	}
}

/* Not through the side, whose buffer may hold a request with a secret in it. */
static void ask_proxy(struct flow *flow)
{
	struct address_text target = destination_format(first_hop(flow));
	AUTO_FREE char *request = xformat("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", target.text,
	                                  target.text, flow->dial.proxy->authorization);

	socket_send(flow->upstream.watch.fd, span_of(request), NULL, 0);
	flow->dial.state = DIAL_ASKING_PROXY;
	timer_start(&flow->dial.patience, LAST_PATIENCE_MS, on_impatient);
}

static void check_connection(struct flow *flow)
{
	struct dial *dial = &flow->dial;
	socklen_t size = sizeof(dial->error);

	if (dial->error == 0 && !flow->upstream.writable)
		return;
	if (dial->error == 0)
		getsockopt(flow->upstream.watch.fd, SOL_SOCKET, SO_ERROR, &dial->error, &size);
	if (dial->error != 0)
		try_next_address(flow);
	else if (dial->proxy)
		ask_proxy(flow);
	else
		connected(flow);
}

/* Takes no more than the reply, since a server that speaks first may be right behind it. */
static void check_proxy_reply(struct flow *flow)
{
	char bytes[PROXY_REPLY_MAX];
	ssize_t len = side_peek(&flow->upstream, bytes, sizeof(bytes));
	struct span reply = { bytes, (size_t)MAX(len, 0) }, version;
	size_t end = span_find(reply, SPAN("\r\n\r\n"));
	uint64_t status = 0;

	if (end == SIZE_MAX && !flow->dial.error && !flow->upstream.peer_closing &&
	    reply.len < sizeof(bytes))
		return;
	if (end != SIZE_MAX && span_take_until(&reply, ' ', &version))
		span_to_u64(span_head(reply, 3), &status);
	if (status / 100 == 2 && recv(flow->upstream.watch.fd, bytes, end + 4, 0) > 0)
		connected(flow);
	else
		fail(flow,
		     status ? xformat("the proxy in HTTPS_PROXY answered %u", (unsigned)status)
		            : xstrdup("the proxy in HTTPS_PROXY gave no answer"));
}

int dial_step(struct flow *flow)
{
	struct dial *dial = &flow->dial;

	if (dial->state == DIAL_UNSTARTED) {
		dial->state = DIAL_FINDING_HOST;
		/* A host port or a database's login is the operator's, and no client's to divert.
		 */
		dial->uses_socks = flow->guest->socks.at.port != 0 && !flow->granted_by;
		dial->proxy = company_proxy_for(first_hop(flow));
		if (dial->proxy && dial->proxy->unusable)
			fail(flow, xstrdup("HTTPS_PROXY must have the form "
			                   "http://[USER:PASSWORD@]HOST:PORT"));
		else
			find(flow, &dial->target);
	}
	if (dial->state == DIAL_CONNECTING)
		check_connection(flow);
	if (dial->state == DIAL_ASKING_PROXY)
		check_proxy_reply(flow);
	if (dial->state == DIAL_ASKING_SOCKS)
		check_socks(flow);
	return dial->state == DIAL_CONNECTED ? 1 : dial->state == DIAL_FAILED ? -1 : 0;
}

void dial_done(struct dial *dial)
{
	socks_free(TAKE_PTR(dial->socks));
	list_remove(&dial->waiter.link);
	timer_stop(&dial->patience);
}
