/*
 * Descriptors cannot cross from one kernel to another. Each one that a channel's frame carries
 * becomes a tunnel, and at the other end the frame is given a stand-in of the same sort.
 */
#pragma once

#include "link/tunnel.h"

/* Fields of such a tunnel's OPEN, and of notes. */
enum passed_field {
	PASSED_CHANNEL = 210, /* the id of the channel's tunnel */
	PASSED_STREAM = 211,
	PASSED_AGAIN = 212,   /* in place of a tunnel: the same pipe as the last one */
	PASSED_NOTHING = 213, /* or a socket whose peer has gone */
	PASSED_WINDOW = 214,  /* a struct winsize */
	PASSED_CALM = 215,
	PASSED_IS_LAST = 216,
};

/* Each that takes `far_fd` makes a stand-in, joins the tunnel to one end, and gives the other. */
void input_begin(struct tunnel *tunnel);
int input_stand_in(struct tunnel *tunnel, int *far_fd);
void output_begin(struct tunnel *tunnel);
int output_stand_in(struct tunnel *tunnel, int *far_fd);
/* Inside, once the command has ended: says how much it read, and closes the tunnel. */
void input_conclude(struct tunnel *tunnel);
/* Inside, once the command has ended: flushes the tunnel, even if the host's reader has stalled. */
void output_flush(struct tunnel *tunnel);

/* Both get the FLAGS and MODES of the SPAWN that asked for the terminal. */
void terminal_begin(struct tunnel *tunnel, struct span fields, uint32_t channel, uint64_t pid);
int terminal_stand_in(struct tunnel *tunnel, struct span fields, int *far_fd);
void terminal_flush(struct tunnel *tunnel);
/* Inside: puts a small request to the agent, between the host's frames. False if not now. */
bool relay_ask(struct link *link, uint32_t channel, enum frame_type type, struct span fields);

/*
 * Inside: the streams that have been passed descriptors. A command's output has tunnels of its own,
 * so the frames that tell of its end or its stop are held until that output has been delivered.
 */
struct ledger {
	struct list entries;
	void (*release)(struct ledger *ledger, struct span frames);
};

void ledger_done(struct ledger *ledger);
void ledger_add_tunnel(struct ledger *ledger, uint32_t stream, struct tunnel *tunnel);
/* Fields that are kept for a stream. */
struct buf *ledger_notes(struct ledger *ledger, uint32_t stream);
/* Takes a whole frame from the agent, to be released now or later. */
void ledger_pass(struct ledger *ledger, const struct frame *frame, struct span bytes);
void ledger_forget(struct ledger *ledger, uint32_t stream);
