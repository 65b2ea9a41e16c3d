/*
 * A sandbox has no network card. To give it a network, every address is routed to its loopback,
 * and nftables turns TCP and DNS towards two sockets that the gateway holds. All else is refused at
 * once, as nothing listens for it.
 */
#pragma once

#include "base/error.h"

#define CAPTURE_DNS_PORT 53
/* Privileged, so that no ordinary program in the sandbox wants it for itself. */
#define CAPTURE_TCP_PORT 999

struct capture {
	bool lookups; /* alone, this lets a refused name be explained, and costs next to nothing */
	bool connections;               /* to any address but loopback */
	const uint16_t *loopback_ports; /* and to these ports there too */
	size_t loopback_port_count;
};

/* Within the new network namespace. Safe after clone(). What is not asked for is left alone. */
int capture_set_up(const struct capture *capture, int *dns_fd, int *tcp_fd, struct error *err);

/* Parts of that, for a kernel that has no nftables. */
int capture_open_lookups(void);
int capture_open_connections(int family);
/* Asked for IPv4 alone, glibc makes no lookup on a host whose only address is 127.0.0.1. */
int capture_add_second_address(uint8_t prefix_length);
