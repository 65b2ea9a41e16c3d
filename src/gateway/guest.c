#include "gateway/guest.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "channel/gateway.h"
#include "gateway/audit.h"
#include "gateway/flow.h"

#define ACCEPTS_PER_TURN 16
#define ACCEPT_AGAIN_MS 100
#define CLOSING_POLL_MS 2
/* For what the guest sent just before it ended. */
#define CLOSING_GRACE_MS 1000

const struct credential *guest_database_at(const struct guest *guest, const struct destination *to)
{
	const struct credentials *all = &guest->credentials;

	for (const struct credential *item = all->items; item < all->items + all->count; item++)
		if (item->host_count == 0 && credential_is_for(item, to))
			return item;
	return NULL;
}

static void guest_free(struct guest *guest)
{
	watch_close(&guest->control);
	timer_stop(&guest->accept_again);
	timer_stop(&guest->audit_due);
	network_done(&guest->network);
	client_rules_done(&guest->client);
	json_decref(guest->socks_source);
	credentials_done(&guest->credentials);
	aliases_done(&guest->aliases);
	lookups_done(&guest->lookups);
	strv_done(&guest->reported);
	buf_done(&guest->audit);
	free(guest->sent);
	free(guest->proxy_token);
	free(guest->flag);
	free(guest->id);
	free(guest);
}

static void on_closing(struct timer *timer)
{
	struct guest *guest = CONTAINER_OF(timer, struct guest, closing);
	bool is_late = clock_monotonic_ms() - guest->closing_since_ms >= CLOSING_GRACE_MS;

	LIST_EACH(link, &guest->flows) {
		struct flow *flow = CONTAINER_OF(link, struct flow, link);

		if (is_late || !flow_has_unsent(flow))
			flow_free(flow);
	}
	if (guest->flow_count > 0 || (!audit_finish(guest) && !is_late))
		timer_start(timer, CLOSING_POLL_MS, on_closing);
	else
		guest_free(guest);
}

static void on_accept_again(struct timer *timer)
{
	watch_set(&CONTAINER_OF(timer, struct guest, accept_again)->listener, EPOLLIN);
}

static bool take_handed(struct guest *guest)
{
	AUTO_FDS struct fds connection = { 0 };
	struct destination to = { 0 };
	struct span host, port;
	char text[sizeof(struct address_text)];
	ssize_t len = socket_receive(guest->listener.fd, text, sizeof(text), &connection, NULL,
	                             MSG_DONTWAIT);

	if (len > 0 && connection.count == 1 &&
	    authority_split((struct span){ text, (size_t)len }, &host, &port) &&
	    hostname_parse(host, &to.name) && port_parse(port, &to.port))
		flow_start(guest, fds_shift(&connection), &to);
	return len > 0;
}

static void accept_some(struct guest *guest, int most)
{
	while (guest->is_handed && most-- > 0)
		if (!take_handed(guest))
			return;
	for (; watch_active(&guest->listener) && most > 0; most--) {
		int fd = accept4(guest->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (fd >= 0) {
			flow_start(guest, fd, NULL);
			continue;
		}
		if (errno == EMFILE || errno == ENFILE) {
			watch_set(&guest->listener, 0);
			timer_start(&guest->accept_again, ACCEPT_AGAIN_MS, on_accept_again);
		}
		if (errno != ECONNABORTED)
			return;
	}
}

static void begin_closing(struct guest *guest)
{
	guest->closing_since_ms = clock_monotonic_ms();
	watch_set(&guest->control, 0);
	guest_drop_questions(guest);
	watch_close(&guest->dns);
	watch_close(&guest->listener);
	timer_start(&guest->closing, 0, on_closing);
}

/* What has been sent under a cap stays sent. */
static uint64_t *carry_over(const struct network *from, const uint64_t *sent,
                            const struct network *to)
{
	uint64_t *counts = xalloc(to->rule_count * sizeof(*counts));

	for (size_t i = 0; i < from->rule_count; i++)
		for (size_t j = 0; sent[i] > 0 && j < to->rule_count; j++)
			if (from->rules[i].max_sent == to->rules[j].max_sent &&
			    strcmp(host_pattern_format(&from->rules[i].host).text,
			           host_pattern_format(&to->rules[j].host).text) == 0)
				counts[j] = sent[i];
	return counts;
}

/* Connections that went another way are cut, since the client no longer wants that way. */
static int choose_proxy(struct guest *guest, json_t *proxy, struct error *err)
{
	if (proxy == guest->socks_source || json_equal(proxy, guest->socks_source))
		return 0;
	LIST_EACH(link, &guest->flows) {
		struct flow *flow = CONTAINER_OF(link, struct flow, link);

		if (flow->dial.state != DIAL_UNSTARTED && !flow->granted_by)
			flow_cut(flow, "the sandbox's egress proxy has changed");
	}
	json_decref(TAKE(guest->socks_source, json_incref(proxy)));
	return socks_proxy_from_json(&guest->socks, proxy, err);
}

static int configure(struct guest *guest, struct span text, struct error *err)
{
	/* Connections point into it until they have been judged again. */
	CLEANUP(network_done) struct network former = TAKE(guest->network, (struct network){ 0 });
	AUTO_JSON json_t *configuration = NULL;
	int r = json_parse_object(text, 0, &configuration, err);

	if (r == 0 && !guest->id) {
		guest->id = xstrdup(json_get_string(configuration, "id") ?: "");
		guest->flag = xstrdup(json_get_string(configuration, "flag") ?: "--allow");
		guest->proxy_token = xstrdup(json_get_string(configuration, "proxy_token") ?: "");
	}
	if (r == 0)
		r = network_from_json(&guest->network, json_object_get(configuration, "network"),
		                      err);
	uint64_t *sent = carry_over(&former, guest->sent, &guest->network);
	free(TAKE(guest->sent, sent));
	client_rules_done(&guest->client);
	if (r == 0)
		r = client_rules_from_json(&guest->client, json_object_get(configuration, "client"),
		                           err);
	if (r == 0)
		r = choose_proxy(guest,
		                 json_object_get(json_object_get(configuration, "client"), "proxy"),
		                 err);
	if (r == 0)
		r = credentials_configure(&guest->credentials, configuration, err);
	LIST_EACH(link, &guest->flows) {
		struct flow *flow = CONTAINER_OF(link, struct flow, link);

		if (r < 0 || !flow_judge_again(flow))
			flow_cut(flow, "the network's rules have changed");
	}
	return r;
}

/* Returns whether the sandbox goes on. */
static bool read_control(struct guest *guest)
{
	static char message[GATEWAY_MESSAGE_MAX];
	struct error err;
	ssize_t len;

	while ((len = socket_receive(guest->control.fd, message, sizeof(message), NULL, NULL,
	                             MSG_DONTWAIT)) > 0) {
		int r = configure(guest, (struct span){ message, (size_t)len }, &err);

		explicit_bzero(message, (size_t)len);
		if (r < 0) {
			log_line("the gateway cannot use a sandbox's rules: %s", err.text);
			begin_closing(guest);
			return false;
		}
	}
	if (len == -EAGAIN)
		return true;
	/* An orderly end. A guest may connect, send and exit before we have looked. */
	if (len == 0 && guest->id)
		accept_some(guest, GUEST_FLOWS_MAX);
	begin_closing(guest);
	return false;
}

static void on_control(struct watch *watch, uint32_t events)
{
	read_control(CONTAINER_OF(watch, struct guest, control));
}

/* A change of rules that was sent before the guest connected applies to that connection. */
static void on_connection(struct watch *watch, uint32_t events)
{
	struct guest *guest = CONTAINER_OF(watch, struct guest, listener);

	if (read_control(guest))
		accept_some(guest, ACCEPTS_PER_TURN);
}

static void on_question(struct watch *watch, uint32_t events)
{
	if (read_control(CONTAINER_OF(watch, struct guest, dns)))
		guest_on_question(watch, events);
}

void guest_start(struct fds *sockets, enum guest_kind kind)
{
	struct guest *guest = NEW(struct guest);

	guest->is_proxied = kind == GUEST_PROXIED;
	guest->is_handed = kind == GUEST_HANDED;
	list_init(&guest->flows);
	list_init(&guest->questions);
	lookups_init(&guest->lookups);
	watch_start(&guest->control, fds_shift(sockets), EPOLLIN, on_control);
	if (kind == GUEST_LASTING) {
		AUTO_CLOSE int fd = fds_shift(sockets);

		aliases_keep_in(&guest->aliases, fd);
	}
	if (!guest->is_proxied && !guest->is_handed)
		watch_start(&guest->dns, fds_shift(sockets), EPOLLIN, on_question);
	if (sockets->count > 0)
		watch_start(&guest->listener, fds_shift(sockets), EPOLLIN, on_connection);
}
