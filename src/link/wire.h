/* What the link and its tunnels share: frames as channel/frame.h has them, with other types. */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "link/link.h"

#define TUNNEL_BUCKETS 64

enum wire_type {
	WIRE_HELLO = FRAME_HELLO, /* first over each transport, and answered: VERSION, ID */
	WIRE_PARK = 3,            /* last over it, and answered */
	WIRE_PING = 4,            /* answered */
	WIRE_MESSAGE = 5,         /* its type is in place of the stream */

	/* The stream is a tunnel's id, which is odd if the outside opened it. */
	WIRE_CREDIT = FRAME_CREDIT,
	WIRE_OPEN = 6,  /* its kind is in place of the count of descriptors */
	WIRE_END = 7,   /* no more DATA follows */
	WIRE_RESET = 8, /* the same, because its source broke */
	WIRE_DEAF = 9,  /* no more DATA is taken; always sent in the end */
	WIRE_NOTE = 10, /* between the two ends' `ops`; it overtakes DATA that is queued */
	WIRE_MARK = 11, /* answered once all DATA before it has been delivered */
	WIRE_MARKED = 12,
	WIRE_DATA = FRAME_DATA,
};

enum link_state {
	LINK_PARKED,
	LINK_RUNNING,
	LINK_PARKING, /* the outside awaits the answer */
};

struct link {
	bool is_inside;
	const struct link_ops *ops;
	void *owner;
	enum link_state state;
	uint64_t id;        /* of the outside; inside, 0 until one has spoken */
	bool is_answered;   /* outside: its HELLO over this transport */
	bool heard, pinged; /* since the last probe, and since anything last came */
	struct watch reading, writing;
	struct timer flush, retry;
	int (*dial)(void *owner);
	struct buf in, out;
	struct buf held; /* what is to go over the next transport */

	struct list tunnels[TUNNEL_BUCKETS];
	struct list waiting; /* tunnels that found no room */
	size_t counts[TUNNEL_KINDS];
	uint32_t last_tunnel;
	struct outgoing *outgoing;
};

void link_put(struct link *link, uint32_t stream, enum wire_type type, uint8_t kind,
              struct span body);
bool link_has_room(const struct link *link);

/* A negative result means that the other end broke the protocol. */
int tunnels_receive(struct link *link, struct frame *frame);
void tunnels_find_room(struct link *link);
/* Says nothing to the other end, which is gone. */
void tunnels_break(struct link *link);
/* Aborts all of a kind, and frees them at once. */
void tunnels_drop(struct link *link, enum tunnel_kind kind);
void outgoing_free(struct outgoing *outgoing);
