#include "link/sockets.h"
#include "pilot/pilot.h"

#define DNS_PORT 53

int dial_connection(struct span fields)
{
	uint64_t port = field_number(fields, FIELD_PORT, 0);
	union socket_address to = { .v6 = { AF_INET6, htons((uint16_t)port) } };
	struct span address = { 0 };

	field_find(fields, FIELD_ID, &address);
	if (port == 0 || port > UINT16_MAX)
		return -EINVAL;
	if (address.len == sizeof(to.v6.sin6_addr)) {
		memcpy(&to.v6.sin6_addr, address.data, address.len);
	} else if (address.len == sizeof(to.v4.sin_addr)) {
		to.v4.sin_family = AF_INET;
		memcpy(&to.v4.sin_addr, address.data, address.len);
	} else {
		return -EINVAL;
	}
	return tunnel_dial(&to, SOCK_STREAM);
}

int dial_lookup(void)
{
	const union socket_address to = tunnel_loopback(DNS_PORT);

	return tunnel_dial(&to, SOCK_DGRAM);
}
