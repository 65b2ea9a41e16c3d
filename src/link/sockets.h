/* The IP sockets that the outside of a link joins tunnels to. None of them blocks. */
#pragma once

#include "base/inet.h"

union socket_address tunnel_loopback(uint16_t port);
int tunnel_dial(const union socket_address *to, int type);
/* For link_ops.make_pair. */
int tunnel_make_pair(void *owner, int *a, int *b);
