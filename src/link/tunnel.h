/* One end of a tunnel, for the parts of src/link that each see to some kinds of them. */
#pragma once

#include "link/wire.h"

struct tunnel;

/* Each is optional. None may free a tunnel, but any may abort one. */
struct tunnel_ops {
	/* In place of read(): 0 at the end, or a negative errno. */
	ssize_t (*read)(struct tunnel *tunnel, char *bytes, size_t most);
	/* In place of write(): 0 if it cannot go on without more. */
	ssize_t (*write)(struct tunnel *tunnel, struct span bytes);
	/* A negative result fails the link. */
	int (*note)(struct tunnel *tunnel, struct span fields);
	void (*gone)(struct tunnel *tunnel);
};

struct tunnel {
	struct list link, waiting_link;
	struct link *carrier;
	uint32_t id;
	enum tunnel_kind kind;
	struct watch watch;
	struct timer turn;
	const struct tunnel_ops *ops;
	void *state; /* for the ops */
	/* Optional: told when it has been flushed, and before it is freed. */
	void (*settled)(struct tunnel *tunnel, bool is_gone);
	void *observer;
	bool holds_back; /* the ops want no call of `read` for now */
	bool is_aborted, is_reset;

	/* From the descriptor to the other end. */
	bool sends, is_heeded;
	size_t credit;
	bool wants_flush, awaits_mark;
	size_t flush_left;

	/* The other way. */
	bool takes, has_ended, owes_mark;
	struct buf queue;
	size_t owed; /* delivered, but not yet given back as credit */
	size_t before_mark;
};

/* Takes over `fd`. It is the caller that keeps to the cap. */
struct tunnel *tunnel_open(struct link *link, enum tunnel_kind kind, struct span fields, int fd);
bool tunnel_kind_is_full(const struct link *link, enum tunnel_kind kind);
struct tunnel *tunnel_find(struct link *link, uint32_t id);
/* For one that the other end opened. Takes over `fd`. */
void tunnel_join(struct tunnel *tunnel, int fd);

/* Gives it a turn, soon. */
void tunnel_stir(struct tunnel *tunnel);
void tunnel_abort(struct tunnel *tunnel);
void tunnel_note(struct tunnel *tunnel, const struct buf *fields);
/*
 * Sees to it that all that can be read now is delivered at the other end. `most` keeps a writer who
 * goes on from holding that up.
 */
void tunnel_flush(struct tunnel *tunnel, size_t most);

static inline bool tunnel_is_flushed(const struct tunnel *tunnel)
{
	return !tunnel->wants_flush && !tunnel->awaits_mark;
}

/* Each joins a tunnel that the other end has opened, or fails, which refuses it. */
int tunnel_accept_plainly(struct tunnel *tunnel, struct span fields); /* asks the owner */
int relay_accept(struct tunnel *tunnel, struct span fields);
int relay_accept_passed(struct tunnel *tunnel, struct span fields);
int outgoing_accept_lookup(struct tunnel *tunnel, struct span fields);
/* For a CHANNEL that this end has opened. */
void relay_begin(struct tunnel *tunnel);
