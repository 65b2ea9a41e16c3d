/* Whose a TCP port of the shared loopback is, by the kernel's table of listeners. */
#pragma once

#include <netinet/in.h>

/* In rising order of precedence. */
enum port_owner {
	PORT_UNUSED,
	PORT_OF_GUEST,
	PORT_OF_HOST,
};

/* Who would get a connection to this address. If it could be either, or is not known, the host. */
enum port_owner port_owner_of(const struct sockaddr_in *address);
