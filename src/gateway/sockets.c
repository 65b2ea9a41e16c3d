#include "gateway/sockets.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/fd.h"
#include "base/inet.h"

struct ip ip_of_socket_address(const struct sockaddr *address, uint16_t *port)
{
	union socket_address copy;
	struct ip ip;

	memcpy(&copy, address, address->sa_family == AF_INET ? sizeof(copy.v4) : sizeof(copy.v6));
	if (port)
		*port = ntohs(copy.v4.sin_port);
	if (address->sa_family == AF_INET)
		return ip_from_v4(ntohl(copy.v4.sin_addr.s_addr));
	memcpy(ip.bytes, &copy.v6.sin6_addr, sizeof(ip.bytes));
	return ip;
}

bool socket_original_destination(int fd, struct destination *out)
{
	union socket_address address;

	if (!socket_find_original_address(fd, &address))
		return false;
	*out = (struct destination){ 0 };
	out->ip = ip_of_socket_address(&address.any, &out->port);
	return true;
}

static int open_towards(const struct ip *ip, uint16_t port)
{
	union socket_address address = { .v6 = { .sin6_family = AF_INET6,
		                                 .sin6_port = htons(port) } };
	uint32_t v4;

	if (ip_to_v4(ip, &v4))
		address.v4 = (struct sockaddr_in){ AF_INET, htons(port), { htonl(v4) } };
	else
		memcpy(&address.v6.sin6_addr, ip->bytes, sizeof(ip->bytes));

	AUTO_CLOSE int fd =
		socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || (connect(fd, &address.any, sizeof(address)) < 0 && errno != EINPROGRESS))
		return last_errno();
	return TAKE_FD(fd);
}

int socket_dial(const struct ip *ip, uint16_t port)
{
	int fd = open_towards(ip, port);

	/* No connection is ever timed out for being idle, so a dead peer must be found this way. */
	if (fd >= 0) {
		setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
		setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ 60 }, sizeof(int));
	}
	return fd;
}

bool ip_is_own(const struct ip *ip)
{
	struct ifaddrs *all;
	bool found = false;

	if (getifaddrs(&all) < 0)
		return true; /* when it cannot be told, assume the worst */
	for (const struct ifaddrs *at = all; at && !found; at = at->ifa_next) {
		if (!at->ifa_addr ||
		    (at->ifa_addr->sa_family != AF_INET && at->ifa_addr->sa_family != AF_INET6))
			continue;
		struct ip own = ip_of_socket_address(at->ifa_addr, NULL);
		found = ip_equal(&own, ip);
	}
	freeifaddrs(all);
	return found;
}
