/* A guest's lookups and connections, on their way out. Where they lead is the pilot's to say. */
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/inet.h"
#include "link/tunnel.h"

#define QUERY_MAX 512
/* Longer than a resolver waits. The gateway does not answer what it cannot parse. */
#define LOOKUP_WITHIN_MS 15000
#define ACCEPT_AGAIN_MS 100

struct outgoing {
	struct link *link;
	struct watch lookups, connections;
	struct timer accept_again;
};

struct lookup {
	struct tunnel *tunnel;
	struct sockaddr_storage asker; /* inside */
	socklen_t asker_size;
	struct timer deadline; /* outside, until it is answered */
};

static void on_lookup_gone(struct tunnel *tunnel)
{
	struct lookup *lookup = tunnel->state;

	timer_stop(&lookup->deadline);
	free(lookup);
}

static ssize_t write_answer(struct tunnel *tunnel, struct span answer)
{
	struct lookup *lookup = tunnel->state;

	sendto(tunnel->watch.fd, answer.data, answer.len, MSG_DONTWAIT,
	       (struct sockaddr *)&lookup->asker, lookup->asker_size);
	return (ssize_t)answer.len;
}

static void on_query(struct watch *watch, uint32_t events)
{
	static const struct tunnel_ops ops = { NULL, write_answer, NULL, on_lookup_gone };
	struct link *link = CONTAINER_OF(watch, struct outgoing, lookups)->link;
	AUTO_FREE struct lookup *lookup = NEW(struct lookup);
	AUTO_BUF struct buf fields = { 0 };
	char query[QUERY_MAX];

	lookup->asker_size = sizeof(lookup->asker);

	ssize_t len = recvfrom(watch->fd, query, sizeof(query), MSG_DONTWAIT,
	                       (struct sockaddr *)&lookup->asker, &lookup->asker_size);
	int fd = len <= 0 || tunnel_kind_is_full(link, TUNNEL_DNS)
	                 ? -1
	                 : fcntl(watch->fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return;
	field_add(&fields, FIELD_MESSAGE, (struct span){ query, (size_t)len });

	struct tunnel *tunnel = tunnel_open(link, TUNNEL_DNS, buf_span(&fields), fd);
	tunnel->ops = &ops;
	tunnel->state = TAKE_PTR(lookup);
}

static ssize_t read_answer(struct tunnel *tunnel, char *bytes, size_t most)
{
	struct lookup *lookup = tunnel->state;
	ssize_t len = timer_active(&lookup->deadline) ? read(tunnel->watch.fd, bytes, most) : 0;

	if (len < 0)
		return last_errno();
	timer_stop(&lookup->deadline);
	tunnel_stir(tunnel);
	return len;
}

static void on_lookup_late(struct timer *timer)
{
	tunnel_abort(CONTAINER_OF(timer, struct lookup, deadline)->tunnel);
}

int outgoing_accept_lookup(struct tunnel *tunnel, struct span fields)
{
	static const struct tunnel_ops ops = { read_answer, NULL, NULL, on_lookup_gone };
	struct span query;

	if (!field_find(fields, FIELD_MESSAGE, &query) || query.len > QUERY_MAX)
		return -EINVAL;

	int r = tunnel_accept_plainly(tunnel, fields);
	if (r < 0)
		return r;
	if (send(tunnel->watch.fd, query.data, query.len, MSG_NOSIGNAL) < 0)
		return last_errno();

	struct lookup *lookup = NEW(struct lookup);
	lookup->tunnel = tunnel;
	timer_start(&lookup->deadline, LOOKUP_WITHIN_MS, on_lookup_late);
	tunnel->ops = &ops;
	tunnel->state = lookup;
	return 0;
}

static void add_destination(struct buf *fields, const union socket_address *to)
{
	field_add(fields, FIELD_ID,
	          to->any.sa_family == AF_INET
	                  ? (struct span){ (const char *)&to->v4.sin_addr, sizeof(to->v4.sin_addr) }
	                  : (struct span){ (const char *)&to->v6.sin6_addr,
	                                   sizeof(to->v6.sin6_addr) });
	field_add_number(fields, FIELD_PORT, ntohs(to->v4.sin_port));
}

static void on_accept_again(struct timer *timer)
{
	watch_set(&CONTAINER_OF(timer, struct outgoing, accept_again)->connections, EPOLLIN);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	struct outgoing *outgoing = CONTAINER_OF(watch, struct outgoing, connections);
	bool is_full = tunnel_kind_is_full(outgoing->link, TUNNEL_TCP);
	AUTO_CLOSE int fd = is_full ? -1 : accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	AUTO_BUF struct buf fields = { 0 };
	union socket_address to;

	if (fd < 0 && (is_full || errno != EAGAIN)) {
		watch_set(watch, 0);
		timer_start(&outgoing->accept_again, ACCEPT_AGAIN_MS, on_accept_again);
	}
	if (fd < 0 || !socket_find_original_address(fd, &to))
		return;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	add_destination(&fields, &to);
	tunnel_open(outgoing->link, TUNNEL_TCP, buf_span(&fields), TAKE_FD(fd));
}

void link_carry_out(struct link *link, int dns_fd, int tcp_fd)
{
	struct outgoing *outgoing = link->outgoing = NEW(struct outgoing);

	outgoing->link = link;
	if (dns_fd >= 0)
		watch_start(&outgoing->lookups, dns_fd, EPOLLIN, on_query);
	if (tcp_fd >= 0)
		watch_start(&outgoing->connections, tcp_fd, EPOLLIN, on_connection);
}

void link_hold_sockets(struct link *link, bool held)
{
	if (held)
		tunnels_drop(link, TUNNEL_PORT);
	if (!link->outgoing)
		return;
	timer_stop(&link->outgoing->accept_again);
	watch_set(&link->outgoing->connections, held ? 0 : EPOLLIN);
}

void link_reset_outgoing(struct link *link)
{
	struct watch *listener = link->outgoing ? &link->outgoing->connections : NULL;

	tunnels_drop(link, TUNNEL_TCP);
	while (listener && watch_active(listener)) {
		AUTO_CLOSE int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);

		if (fd < 0)
			return;
		socket_reset_on_close(fd);
	}
}

void outgoing_free(struct outgoing *outgoing)
{
	if (!outgoing)
		return;
	watch_close(&outgoing->lookups);
	watch_close(&outgoing->connections);
	timer_stop(&outgoing->accept_again);
	free(outgoing);
}
