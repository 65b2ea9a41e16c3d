#include "http/listener.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"

#define TRIES_MAX 16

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

char *authority_host(const char *authority)
{
	struct span text = span_of(authority);

	return span_dup(take_host(&text));
}

bool host_is_named(struct span host, const char *authority)
{
	AUTO_FREE char *wanted = authority_host(authority);
	struct span name = take_host(&host);

	return span_is_nocase(span_head(name, name.len - span_ends_with(name, ".")), wanted) &&
	       (host.len == 0 || span_to_u64(host, &(uint64_t){ 0 }));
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
	out->takes_localhost = strcmp(ip, v4 ? "127.0.0.1" : "::1") == 0;
	out->on_loopback = is_loopback(address);
	out->port = ntohs(address->v4.sin_port);
}

static int listen_at(union address *address)
{
	AUTO_CLOSE int fd =
		socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t size = sizeof(*address);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, &address->any, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, &address->any, &size) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

/* Whoever else had the twin's address would get the visitors of sandboxes, and their tokens. */
static int listen_with_twin(struct listener *out, union address address)
{
	AUTO_CLOSE int fd = listen_at(&address);
	union address twin = { .v6 = { AF_INET6, address.v4.sin_port,
		                       .sin6_addr = IN6ADDR_LOOPBACK_INIT } };

	if (fd < 0)
		return fd;
	describe(out, &address);

	int twin_fd = out->takes_localhost && address.any.sa_family == AF_INET ? listen_at(&twin)
	                                                                       : -ENOENT;
	/* A host may have no IPv6. */
	if (twin_fd == -EADDRINUSE)
		return twin_fd;
	out->twin_fd = MAX(twin_fd, -1);
	out->fd = TAKE_FD(fd);
	return 0;
}

int listener_open(struct listener *out, const char *text, struct error *err)
{
	struct span digits = span_of(text);
	struct span host = span_has(digits, ':') ? take_host(&digits) : SPAN("localhost");
	union address address;
	uint64_t port;

	if (!parse_ip(host, &address) || !span_to_u64(digits, &port) || port > UINT16_MAX)
		return error_set(
			err, -EINVAL,
			"'%s' is not an address to listen on, such as 127.0.0.1:7480 or 7480",
			text);
	address.v4.sin_port = htons((uint16_t)port);

	int r = listen_with_twin(out, address);
	for (int tries = 1; r == -EADDRINUSE && port == 0 && tries < TRIES_MAX; tries++)
		r = listen_with_twin(out, address);
	return r < 0 ? error_sys(err, r,
	                         "choose another address with --listen; cannot listen on %s", text)
	             : 0;
}
