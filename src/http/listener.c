#include "http/listener.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Leaves the port in `text`, or nothing if there is none. */
static struct span take_host(struct span *text)
{
	struct span host = SPAN("");

	if (span_take_prefix(text, "[")) {
		span_take_until(text, ']', &host);
		span_take_prefix(text, ":");
	} else {
		span_take_item(text, ':', &host);
	}
	return host;
}

static bool parse_ip(struct span host, union address *out)
{
	AUTO_FREE char *text =
		span_is_nocase(host, "localhost") ? xstrdup("127.0.0.1") : span_dup(host);

	*out = (union address){ .v6 = { 0 } };
	if (inet_pton(AF_INET, text, &out->v4.sin_addr) == 1)
		out->any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, text, &out->v6.sin6_addr) == 1)
		out->any.sa_family = AF_INET6;
	return out->any.sa_family != AF_UNSPEC;
}

static bool is_loopback(const union address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
	return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool host_is_loopback(struct span host)
{
	struct span name = take_host(&host);
	union address address;
	uint64_t port;

	if (host.len > 0 && !span_to_u64(host, &port))
		return false;
	return span_ends_with(name, ".localhost") ||
	       (parse_ip(name, &address) && is_loopback(&address));
}

static void describe(struct listener *out, const union address *address)
{
	bool v4 = address->any.sa_family == AF_INET;
	char ip[INET6_ADDRSTRLEN];

	inet_ntop(address->any.sa_family,
	          v4 ? (const void *)&address->v4.sin_addr : (const void *)&address->v6.sin6_addr,
	          ip, sizeof(ip));
	if (strcmp(ip, "0.0.0.0") == 0 || strcmp(ip, "::") == 0)
		snprintf(ip, sizeof(ip), "%s", v4 ? "127.0.0.1" : "::1");
	/* Both kinds keep their port in the same place. */
	snprintf(out->authority, sizeof(out->authority), v4 ? "%s:%u" : "[%s]:%u", ip,
	         ntohs(address->v4.sin_port));
	out->on_loopback = is_loopback(address);
	out->port = ntohs(address->v4.sin_port);
}

int listener_open(struct listener *out, const char *text, struct error *err)
{
	struct span digits = span_of(text);
	struct span host = span_has(digits, ':') ? take_host(&digits) : SPAN("localhost");
	union address address;
	socklen_t size = sizeof(address);
	uint64_t port;

	if (!parse_ip(host, &address) || !span_to_u64(digits, &port) || port > UINT16_MAX)
		return error_set(
			err, -EINVAL,
			"'%s' is not an address to listen on, such as 127.0.0.1:7480 or 7480",
			text);
	address.v4.sin_port = htons((uint16_t)port);

	AUTO_CLOSE int fd =
		socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	/* Connections inherit TCP_NODELAY: each event of a stream should leave at once. */
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, &address.any, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, &address.any, &size) < 0)
		return error_errno(err, "choose another address with --listen; cannot listen on %s",
		                   text);
	describe(out, &address);
	out->fd = TAKE_FD(fd);
	return 0;
}
