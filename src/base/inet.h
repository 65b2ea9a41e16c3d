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
/* Has a connection fail within some ten seconds once its peer is silently gone. */
void socket_notice_loss(int fd);
/* Begins a TCP connection that does so. Once it can be written to, the second tells how it went. */
int socket_dial_address(const union socket_address *to);
int socket_dial_result(int fd);
/* An IP address in its usual spelling. */
bool socket_address_parse(const char *text, uint16_t port, union socket_address *out);
