/* What call.c offers to each kind of call. */
#pragma once

#include "sandbox/call.h"
#include "sandbox/internal.h"

/* For an agent that has been asked for something that takes no time. */
#define ANSWER_WITHIN_MS 60000

struct call_kind {
	uint8_t request;
	bool runs_code;       /* so a failure may be a limit's doing */
	bool may_stay_silent; /* the agent's first word has no deadline */
	/* Optional: any frame but DONE. Either may return -EPROTO, which ends the sandbox. */
	int (*frame)(struct call *call, struct frame *frame);
	/* Optional: DONE, once `end` has been read from it. */
	int (*done)(struct call *call, struct span fields);
};

struct call {
	struct sandbox *sandbox; /* NULL for a call to a volume's clerk */
	struct stream *stream;   /* NULL once the agent has had its last word */
	const struct call_kind *kind;
	const struct call_ops *ops; /* NULL for a call that the host makes for itself */
	void *owner;
	struct usage usage_before;
	struct timer answer_due, timeout;
	struct sandbox_waiter measuring;
	uint32_t pid;
	size_t listed;
	struct buf gathered; /* an entry that comes in pieces */
	bool timed_out, kernel_asked_for, raised;
	struct call_end end;
	char *path;
};

/* Adds the user to the fields, and sends them. */
int call_begin(const struct call_target *target, const struct call_kind *kind, struct buf *fields,
               struct error *err);
/* Ends the sandbox unless the agent speaks in time. */
void call_expect_answer(struct call *call);
void call_pass_output(struct call *call, const struct frame *frame);
/* An entry is not sent against credit, so their total is capped. False once it is past that. */
bool call_count_entry(struct call *call, struct span fields);
/* Words that name the limit and the cure, on the heap. */
char *call_describe_limit(const struct sandbox *sandbox, enum limit limit);
