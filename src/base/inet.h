/* IP sockets. */
#pragma once

#include <netinet/in.h>

#include "base/macros.h"

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Where a captured connection was going, before nftables turned it. */
bool socket_find_original_address(int fd, union socket_address *out);
void socket_reset_on_close(int fd);
