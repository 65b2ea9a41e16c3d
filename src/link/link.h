/*
 * The one byte stream between a pilot, outside a guest's kernel, and hutch-init, inside it. It
 * joins a server to a pod's sidecar too. It carries tunnels, which either end may open. A tunnel
 * joins a descriptor here to one there, with flow control of its own. All that the other end sends
 * is hostile.
 *
 * Callbacks come only from the event loop, and none may free the link but `failed`. SIGPIPE must be
 * ignored or blocked. The inside answers the outside's pings by itself, so a loop that stands still
 * for long counts as a hung guest.
 */
#pragma once

#include "channel/frame.h"

#define LINK_VERSION 1

struct link;

enum tunnel_kind {
	TUNNEL_CHANNEL = 1, /* from outside, to the agent. Its frames' descriptors get tunnels */
	TUNNEL_SHARE,       /* from inside, to the file server */
	TUNNEL_TCP,         /* from inside, to ID (4 or 16 bytes) and PORT, and so to the gateway */
	TUNNEL_DNS,         /* from inside: one query, which is the MESSAGE, and its answer */
	/* For a descriptor that a channel's frame carried. The link sees to these by itself. */
	TUNNEL_INPUT,
	TUNNEL_OUTPUT,
	TUNNEL_TERMINAL,
	TUNNEL_PORT,
	TUNNEL_KINDS,
};

struct link_ops {
	/*
	 * Returns the descriptor to join it to, which the link takes over, or an error. The inside
	 * is asked only for a CHANNEL, and the outside only for SHARE, TCP and DNS.
	 */
	int (*opened)(void *owner, enum tunnel_kind kind, struct span fields);
	/* One of link/orders.h. A negative result fails the link. */
	int (*message)(void *owner, uint8_t type, struct span fields);
	/* For the outside, after link_park(): no byte is on its way, and it has no transport. */
	void (*parked)(void *owner);
	void (*failed)(void *owner, const struct error *err);
	/*
	 * Optional, for the inside, before any order: the outside has begun to speak. `is_new` the
	 * first time, and after a restore. In the second case every tunnel has just been broken,
	 * and all that was told while parked has been dropped.
	 */
	void (*greeted)(void *owner, bool is_new);
	/* For the outside: two TCP sockets that are connected to each other. */
	int (*make_pair)(void *owner, int *a, int *b);
};

/* It starts parked. What is told or opened while it is parked waits. */
struct link *link_new(bool is_inside, const struct link_ops *ops, void *owner);
void link_free(struct link *link);
/*
 * Goes on over a transport, whose descriptors (which may be one) are borrowed, and made not to
 * block. The outside calls this at first, and after each `parked`.
 *
 * The inside calls it once, for a transport that outlasts a save: a virtio port, or stdin and
 * stdout. The link is then parked and woken from outside, and bears with a transport that seems to
 * have ended in between.
 */
void link_unpark(struct link *link, int in_fd, int out_fd);
/*
 * For the inside, once, in place of that, where each save breaks the transport, as it does a vsock.
 * `dial` returns a connected socket, which the link takes over, and may block. It is called again
 * whenever it has failed, or the socket has broken while the link was parked.
 */
void link_keep_dialling(struct link *link, int (*dial)(void *owner));
/* For the outside. Only a parked guest is saved, so that it is restored at a frame's edge. */
void link_park(struct link *link);

/* A CHANNEL, SHARE or TCP. Takes over `fd`, even if it fails. It is closed as the tunnel breaks. */
int link_open_tunnel(struct link *link, enum tunnel_kind kind, struct span fields, int fd);
/* At most FRAME_REQUEST_MAX from outside, and FRAME_BODY_MAX from inside. */
void link_tell(struct link *link, uint8_t type, struct span fields);
/*
 * For the inside, once: takes over the two sockets of confine/capture.h, either of which may be -1,
 * and carries their lookups and connections out.
 */
void link_carry_out(struct link *link, int dns_fd, int tcp_fd);
/* Resets those connections at once, even the ones that wait to be accepted. */
void link_reset_outgoing(struct link *link);
/* While held, the loop watches no TCP socket: those to the guest's ports are reset too. */
void link_hold_sockets(struct link *link, bool held);

/* For the outside: has anything come since the last call? If not, asks for a sign of life. */
bool link_probe(struct link *link);
