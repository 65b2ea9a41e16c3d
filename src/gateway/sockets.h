/* IP sockets, in terms of struct ip. */
#pragma once

#include <sys/socket.h>

#include "policy/address.h"

struct ip ip_of_socket_address(const struct sockaddr *address, uint16_t *port);
/* Where a captured connection was going, before nftables turned it to us. */
bool socket_original_destination(int fd, struct destination *out);
/* Begins a non-blocking TCP connection. */
int socket_dial(const struct ip *ip, uint16_t port);
/* Is it an address of this machine? No packet is sent. */
bool ip_is_own(const struct ip *ip);
