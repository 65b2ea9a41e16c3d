/*
 * The one byte stream between a pilot, outside a guest's kernel, and hutch-init, inside it. It
 * carries tunnels, which either end may open. A tunnel joins a descriptor here to one there, with
 * flow control of its own. All that the other end sends is hostile.
 *
 * Callbacks come only from the event loop.
 */
#pragma once

#include "channel/frame.h"

struct link;

enum tunnel_kind {
	TUNNEL_CHANNEL = 1, /* from outside, to the agent. Its frames' descriptors get tunnels */
	TUNNEL_SHARE,       /* from inside, to the file server */
	TUNNEL_TCP,         /* from inside, to an address and port, and so to the gateway */
	TUNNEL_DNS,
	TUNNEL_PASSED, /* a descriptor that a channel's frame carried */
};

struct link_ops {
	/* Returns the descriptor to join it to, which the link takes over, or an error. */
	int (*opened)(void *owner, enum tunnel_kind kind, struct span fields);
	/* One of link/orders.h. A negative result fails the link. */
	int (*message)(void *owner, uint8_t type, struct span fields);
	/* After link_park(): no byte is on its way in either direction. Has no transport now. */
	void (*parked)(void *owner);
	void (*failed)(void *owner, const struct error *err);
};

/* It starts parked. */
struct link *link_new(bool is_inside, const struct link_ops *ops, void *owner);
void link_free(struct link *link);
/*
 * Goes on over a transport, whose descriptors (which may be one) are borrowed. The outside says
 * whether it is the end that the inside last spoke to. If not, the inside's tunnels all break.
 */
void link_unpark(struct link *link, int in_fd, int out_fd);
/* For the outside. Only a parked guest is saved, so that a restored one starts at a frame's edge.
 */
void link_park(struct link *link);
/* Takes over `fd`, even if it fails. */
int link_open(struct link *link, enum tunnel_kind kind, struct span fields, int fd);
void link_tell(struct link *link, uint8_t type, struct span fields);
