/*
 * A pod may not change its own routes or firewall. So each name that is looked up gets a loopback
 * address of its own, on which we listen, and a connection there is for that name. No lookup leaves
 * the pod. Whether the name may be reached, and where it is, are for the gateway to say.
 */
#include "base/fd.h"
#include "base/inet.h"
#include "base/loop.h"
#include "gateway/dns.h"
#include "policy/pattern.h"
#include "sidecar/sidecar.h"

#define DNS_PORT 53
#define ALIASES_MAX 512
#define ALIAS_BASE 0x7f400000U /* 127.64.0.0/10 */
#define ALIAS_COUNT (1U << 20)
#define ACCEPT_AGAIN_MS 100

struct door {
	struct watch watch;
	struct timer accept_again;
	const struct alias *alias;
	uint16_t port;
};

struct alias {
	struct hostname name;
	uint32_t address;
	uint64_t used; /* by which the one that has gone unused longest makes room */
	struct door doors[POD_PORTS_MAX];
};

static struct watch lookups;
static struct strv allowed;
static struct alias aliases[ALIASES_MAX];
static size_t alias_count;
static uint64_t issued, uses;

static int bind_to(uint32_t address, uint16_t port, int type)
{
	const struct sockaddr_in at = { AF_INET, htons(port), { htonl(address) } };
	AUTO_CLOSE int fd = socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd >= 0 && type == SOCK_STREAM)
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (fd < 0 || bind(fd, (const struct sockaddr *)&at, sizeof(at)) < 0 ||
	    (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
		return last_errno();
	return TAKE_FD(fd);
}

static void on_accept_again(struct timer *timer)
{
	watch_set(&CONTAINER_OF(timer, struct door, accept_again)->watch, EPOLLIN);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	struct door *door = CONTAINER_OF(watch, struct door, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0) {
		aliases[door->alias - aliases].used = ++uses;
		servers_carry_out(door->alias->name.text, door->port, fd);
	} else if (errno != EAGAIN) {
		watch_set(watch, 0);
		timer_start(&door->accept_again, ACCEPT_AGAIN_MS, on_accept_again);
	}
}

/* It fails while a guest listens on that port of every address, and is tried at the next lookup. */
static void open_door(struct alias *alias, uint16_t port)
{
	ARRAY_EACH(door, alias->doors) {
		if (watch_active(&door->watch) && door->port == port)
			return;
		if (watch_active(&door->watch))
			continue;

		int fd = bind_to(alias->address, port, SOCK_STREAM);
		*door = (struct door){ .alias = alias, .port = port };
		if (fd >= 0)
			watch_start(&door->watch, fd, EPOLLIN, on_connection);
		return;
	}
}

/* The web's two for any name, so that a refusal can be explained, and is in the audit log. */
static void open_doors(struct alias *alias)
{
	const struct destination to = { alias->name };
	struct host_pattern pattern;
	struct error err;

	open_door(alias, 80);
	open_door(alias, 443);
	for (size_t i = 0; i < allowed.count; i++)
		if (host_pattern_parse(span_of(allowed.items[i]), PORTS_WEB, &pattern, &err) == 0 &&
		    pattern.port > 0 && host_pattern_has_host(&pattern, &to))
			open_door(alias, (uint16_t)pattern.port);
}

static struct alias *find_or_issue(const struct hostname *name)
{
	struct alias *oldest = aliases;

	for (struct alias *alias = aliases; alias < aliases + alias_count; alias++) {
		if (strcmp(alias->name.text, name->text) == 0)
			return alias;
		oldest = alias->used < oldest->used ? alias : oldest;
	}
	if (alias_count < ALIASES_MAX)
		oldest = &aliases[alias_count++];
	ARRAY_EACH(door, oldest->doors) {
		watch_close(&door->watch);
		timer_stop(&door->accept_again);
	}
	oldest->name = *name;
	/* Every fourth, as some programs shun addresses that end in .0 or .255. */
	oldest->address = ALIAS_BASE + 4 * (uint32_t)(issued++ % ALIAS_COUNT) + 1;
	return oldest;
}

static void on_lookup(struct watch *watch, uint32_t events)
{
	AUTO_BUF struct buf answer = { 0 };
	union socket_address asker;
	struct alias *alias = NULL;
	struct dns_query query;
	socklen_t size = sizeof(asker);
	char packet[512];
	ssize_t len = recvfrom(watch->fd, packet, sizeof(packet), 0, &asker.any, &size);

	if (len <= 0 || !dns_parse_query((struct span){ packet, (size_t)len }, &query))
		return;
	if (*query.name.text && query.type == DNS_TYPE_A) {
		alias = find_or_issue(&query.name);
		alias->used = ++uses;
		open_doors(alias);
	}
	dns_add_answer(&answer, &query, *query.name.text ? DNS_FOUND : DNS_NO_SUCH_NAME,
	               alias ? &alias->address : NULL);
	sendto(watch->fd, buf_span(&answer).data, buf_len(&answer), 0, &asker.any, size);
}

int names_begin(struct error *err)
{
	int fd = bind_to(INADDR_LOOPBACK, DNS_PORT, SOCK_DGRAM);

	if (fd < 0)
		return error_sys(err, fd, "cannot answer DNS on port %d", DNS_PORT);
	watch_start(&lookups, fd, EPOLLIN, on_lookup);
	return 0;
}

void names_allow(const struct strv *patterns)
{
	strv_done(&allowed);
	for (size_t i = 0; i < patterns->count; i++)
		strv_add(&allowed, patterns->items[i]);
}
