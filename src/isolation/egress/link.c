/*
 * One sandbox's tie to the gateway. We keep its sockets, and watch them only while no gateway has
 * them: the first lookup or connection then makes us hand them over.
 */
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "channel/gateway.h"
#include "isolation/egress/internal.h"

#define TRY_AGAIN_MS 100
#define LAST_WORD_WITHIN_MS 3000
#define BLOCKED_KEPT 100
#define BLOCKED_LOGGED 10
#define DRAIN_MAX 256

struct egress_link {
	struct list link;
	struct egress *egress;
	char *id;
	bool is_setup, detached;
	json_t *client_rules;
	struct watch dns, listener, gateway;
	int aliases_fd; /* borrowed, or -1 */
	int handing_fd; /* the other end of a remote sandbox's `listener`, or -1 */
	struct timer timer;
	unsigned logged;
};

static void link_free(struct egress_link *link)
{
	link->egress->leaving--;
	list_remove(&link->link);
	watch_close(&link->gateway);
	timer_stop(&link->timer);
	json_decref(link->client_rules);
	free(link->id);
	free(link);
}

static void add_configuration(struct buf *out, const struct egress *egress, const char *id,
                              bool is_setup, json_t *client_rules)
{
	const struct policy *policy = egress->policy;
	/* What a refusal names as its cure, before the host. */
	AUTO_FREE char *flag = is_setup       ? xstrdup("--setup-allow")
	                       : policy->name ? xformat("hutch allow %s", policy->name)
	                                      : xstrdup("--allow");
	AUTO_JSON json_t *configuration = json_pack(
		"{s:s, s:s, s:s, s:o, s:O*, s:o*}", "id", id, "flag", flag, "proxy_token",
		egress->proxy_token, "network",
		network_to_json(is_setup ? &policy->setup.network : &policy->network), "client",
		client_rules, "secrets", is_setup ? NULL : secret_values_to_json(egress->secrets));

	if (egress->inner)
		json_object_set(json_object_get(configuration, "network"), "inner", egress->inner);
	json_add(out, configuration);
}

int egress_check_size(const struct egress *egress, struct error *err)
{
	AUTO_BUF struct buf text = { 0 }, for_setup = { 0 };

	add_configuration(&text, egress, "", false, NULL);
	add_configuration(&for_setup, egress, "", true, NULL);
	explicit_bzero(text.data, text.size);
	if (MAX(buf_len(&text), buf_len(&for_setup)) > GATEWAY_MESSAGE_MAX - CLIENT_RULES_MAX - KIB)
		return error_set(err, -E2BIG,
		                 "the rules and secrets take more than 127K; use fewer");
	return 0;
}

static bool send_configuration(const struct egress_link *link, int fd)
{
	AUTO_BUF struct buf text = { 0 };

	add_configuration(&text, link->egress, link->id, link->is_setup, link->client_rules);
	bool sent = socket_send(fd, buf_span(&text), NULL, MSG_DONTWAIT) > 0;
	explicit_bzero(text.data, text.size);
	return sent;
}

static void watch_guest(struct egress_link *link, bool on)
{
	watch_set(&link->dns, on ? EPOLLIN : 0);
	watch_set(&link->listener, on ? EPOLLIN : 0);
}

static void on_timer(struct timer *timer)
{
	struct egress_link *link = CONTAINER_OF(timer, struct egress_link, timer);

	if (link->detached)
		link_free(link);
	else
		watch_guest(link, true);
}

/* A gateway that loses this socket drops the sandbox's connections. */
static void lose_gateway(struct egress_link *link)
{
	watch_close(&link->gateway);
	timer_start(&link->timer, link->detached ? 0 : TRY_AGAIN_MS, on_timer);
}

void egress_explain(json_t *blocked, const char *id)
{
	json_int_t port = json_integer_value(json_object_get(blocked, "port"));
	const char *host = json_get_string(blocked, "host") ?: "",
		   *cure = json_get_string(blocked, "cure");
	AUTO_BUF struct buf line = { 0 };

	if (id)
		buf_format(&line, "sandbox %s: ", id);
	buf_format(&line, strchr(host, ':') ? "blocked [%s]" : "blocked %s", host);
	if (port)
		buf_format(&line, ":%lld", port);
	log_line("%s: %s%s%s", buf_string(&line), json_get_string(blocked, "reason") ?: "",
	         cure ? "; allow it with " : "", cure ?: "");
}

static void on_blocked(struct egress_link *link, struct span text)
{
	struct egress *egress = link->egress;
	AUTO_JSON json_t *blocked = NULL;
	struct error err;

	if (json_parse_object(text, 0, &blocked, &err) < 0)
		return;
	if (egress->policy->context->user == POLICY_FOR_SERVE) {
		if (link->logged++ < BLOCKED_LOGGED)
			egress_explain(blocked, link->id);
	} else if (json_array_size(egress->blocked) < BLOCKED_KEPT) {
		json_array_append(egress->blocked, blocked);
	}
}

void egress_overhear(struct egress *egress, egress_audit_fn *hear, void *owner)
{
	egress->hear = hear;
	egress->hearer = owner;
}

static void on_audit(struct egress_link *link, struct span lines)
{
	struct egress *egress = link->egress;

	audit_file_add(&egress->audit, lines);
	if (egress->hear)
		egress->hear(egress->hearer, link->id, lines);
}

static void on_report(struct watch *watch, uint32_t events)
{
	static char message[GATEWAY_MESSAGE_MAX];
	struct egress_link *link = CONTAINER_OF(watch, struct egress_link, gateway);
	struct strv *reached = &link->egress->reached;
	ssize_t len = socket_receive(watch->fd, message, sizeof(message), NULL, NULL, MSG_DONTWAIT);

	if (len <= 0) {
		if (len != -EAGAIN)
			lose_gateway(link);
		return;
	}
	struct span body = { message + 1, (size_t)len - 1 };
	if (message[0] == REPORT_AUDIT)
		on_audit(link, body);
	else if (message[0] == REPORT_BLOCKED)
		on_blocked(link, body);
	else if (message[0] == REPORT_REACHED && !link->is_setup &&
	         reached->count < NETWORK_RULES_MAX)
		strv_push(reached, span_dup(body));
}

/* So that the guest fails at once, instead of waiting for a gateway that is not coming. */
static void turn_away(struct egress_link *link)
{
	while (link->handing_fd >= 0 && recv(link->listener.fd, &(char){ 0 }, 1, MSG_DONTWAIT) > 0)
		continue;
	for (int i = 0; i < DRAIN_MAX; i++) {
		AUTO_CLOSE int fd = watch_active(&link->listener)
		                            ? accept4(link->listener.fd, NULL, NULL, SOCK_CLOEXEC)
		                            : -1;

		if ((!watch_active(&link->dns) || recv(link->dns.fd, NULL, 0, MSG_DONTWAIT) < 0) &&
		    fd < 0)
			return;
	}
}

static int introduce(struct egress_link *link, int socket_fd, struct error *err)
{
	struct fds sockets = { { socket_fd }, 1 }; /* borrowed */
	enum guest_kind kind = link->handing_fd >= 0       ? GUEST_HANDED
	                       : !watch_active(&link->dns) ? GUEST_PROXIED
	                       : link->aliases_fd < 0      ? GUEST_CAPTURED
	                                                   : GUEST_LASTING;

	if (kind == GUEST_LASTING)
		fds_push(&sockets, link->aliases_fd);
	if (watch_active(&link->dns))
		fds_push(&sockets, link->dns.fd);
	if (watch_active(&link->listener))
		fds_push(&sockets, link->listener.fd);
	return egress_introduce(link->egress, kind, &sockets, err);
}

static void hand_over(struct egress_link *link)
{
	struct error err = { .text = "cannot send it the sandbox's rules" };
	AUTO_CLOSE int ours = -1, theirs = -1;

	watch_guest(link, false);
	if (socket_pair(SOCK_SEQPACKET, &ours, &theirs) == 0 && send_configuration(link, ours) &&
	    introduce(link, theirs, &err) == 0) {
		watch_start(&link->gateway, TAKE_FD(ours), EPOLLIN, on_report);
		return;
	}
	if (link->logged++ < BLOCKED_LOGGED)
		log_line("nothing can get out of the sandbox without the gateway: %s", err.text);
	turn_away(link);
	lose_gateway(link);
}

static void on_first_lookup(struct watch *watch, uint32_t events)
{
	hand_over(CONTAINER_OF(watch, struct egress_link, dns));
}

static void on_first_connection(struct watch *watch, uint32_t events)
{
	hand_over(CONTAINER_OF(watch, struct egress_link, listener));
}

struct egress_link *egress_attach(struct egress *egress, const char *id, bool is_setup,
                                  json_t *client_rules, int dns_fd, int tcp_fd)
{
	struct egress_link *link = NEW(struct egress_link);

	link->egress = egress;
	link->id = xstrdup(id);
	link->is_setup = is_setup;
	link->aliases_fd = link->handing_fd = -1;
	link->client_rules = json_incref(client_rules);
	list_append(&egress->links, &link->link);
	if (dns_fd >= 0)
		watch_start(&link->dns, dns_fd, EPOLLIN, on_first_lookup);
	if (tcp_fd >= 0)
		watch_start(&link->listener, tcp_fd, EPOLLIN, on_first_connection);
	return link;
}

struct egress_link *egress_attach_remote(struct egress *egress, const char *id,
                                         json_t *client_rules)
{
	int ours, theirs;

	if (socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0)
		return NULL;

	struct egress_link *link = egress_attach(egress, id, false, client_rules, -1, theirs);
	link->handing_fd = ours;
	return link;
}

void egress_set_inner_ranges(struct egress *egress, json_t *ranges)
{
	egress->inner = ranges;
}

int egress_take(struct egress_link *link, const struct hostname *name, uint16_t port)
{
	const struct address_text text =
		destination_format(&(struct destination){ *name, .port = port });
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return last_errno();

	AUTO_CLOSE int ours = ends[0], theirs = ends[1];
	ARRAY_EACH(end, ends)
		setsockopt(*end, SOL_SOCKET, SO_SNDBUF, &(int){ 32 * KIB }, sizeof(int));
	ssize_t sent = socket_send(link->handing_fd, span_of(text.text),
	                           &(struct fds){ { theirs }, 1 }, MSG_DONTWAIT);
	return sent < 0 ? (int)sent : TAKE_FD(ours);
}

int egress_new_aliases(struct span earlier)
{
	AUTO_CLOSE int fd = memfd_create("aliases", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, GATEWAY_ALIASES_BYTES) < 0 ||
	    (earlier.len > 0 && pwrite(fd, earlier.data, earlier.len, 0) < 0) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

int egress_copy_aliases(int fd)
{
	/* The table fills from the front. */
	off_t len = lseek(fd, 0, SEEK_HOLE);
	AUTO_FREE char *bytes = len < 0 ? NULL : xalloc((size_t)len + 1);

	if (len < 0 || pread(fd, bytes, (size_t)len, 0) != len)
		return len < 0 ? last_errno() : -EIO;
	return memory_file_new((struct span){ bytes, (size_t)len });
}

void egress_keep_aliases_in(struct egress_link *link, int fd)
{
	link->aliases_fd = fd;
}

static void refresh(struct egress_link *link)
{
	if (watch_active(&link->gateway) && !link->detached &&
	    !send_configuration(link, link->gateway.fd))
		lose_gateway(link);
}

void egress_set_rules(struct egress_link *link, json_t *client_rules)
{
	json_decref(TAKE(link->client_rules, json_incref(client_rules)));
	refresh(link);
}

void egress_refresh_links(void *egress)
{
	LIST_EACH(at, &((struct egress *)egress)->links)
		refresh(CONTAINER_OF(at, struct egress_link, link));
}

int egress_refresh(struct egress *egress, struct error *err)
{
	LIST_EACH(at, &egress->links) {
		const struct egress_link *link = CONTAINER_OF(at, struct egress_link, link);

		if (!link->detached && !link->is_setup && !watch_active(&link->listener))
			return error_set(err, -ENETDOWN,
			                 "the sandbox was started with no network; start it again "
			                 "with --allow");
	}
	if (network_narrows_any(&egress->policy->network) && !egress->authority)
		return error_set(err, -ENOTSUP,
		                 "the sandbox does not trust the gateway's certificates, so its "
		                 "requests cannot be read; start it again with that rule");
	int r = egress_check_size(egress, err);
	if (r == 0)
		egress_refresh_links(egress);
	return r;
}

void egress_detach(struct egress_link *link)
{
	if (!link)
		return;
	/* A guest can connect, send and exit before we have looked. */
	if (!watch_active(&link->gateway) && watch_active(&link->listener) &&
	    poll(&(struct pollfd){ .fd = link->listener.fd, .events = POLLIN }, 1, 0) > 0)
		hand_over(link);
	link->detached = true;
	link->egress->leaving++;
	watch_close(&link->dns);
	watch_close(&link->listener);
	fd_close(&link->handing_fd);
	if (!watch_active(&link->gateway)) {
		link_free(link);
		return;
	}
	shutdown(link->gateway.fd, SHUT_WR);
	timer_start(&link->timer, LAST_WORD_WITHIN_MS, on_timer);
}
