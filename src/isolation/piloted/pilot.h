/*
 * The host's end of a pilot's control channel. Requests are sent one at a time, and each has a
 * deadline. Callbacks come only from the event loop.
 */
#pragma once

#include "link/orders.h"
#include "link/piloting.h"

struct pilot;

struct pilot_ops {
	/* The guest has given a new account of itself. */
	void (*measured)(void *owner);
	/* Nothing more will be heard. `err` is NULL if no cause is known. */
	void (*ended)(void *owner, const struct error *err);
};

/* `err` is NULL on success. It is not called if the pilot ends first. */
typedef void pilot_done_fn(void *owner, struct span reply, const struct error *err);

/* Takes over `fd`. Where the guest is emulated, all takes far longer. */
struct pilot *pilot_new(int fd, bool is_emulated, const struct pilot_ops *ops, void *owner);
/* Accepts NULL. */
void pilot_free(struct pilot *pilot);

/* Without `done`, a failure ends the pilot. */
void pilot_ask(struct pilot *pilot, enum pilot_request type, struct span fields,
               pilot_done_fn *done);
/* Is answered by `measured`. */
void pilot_measure(struct pilot *pilot);
/* Brings the measures up to date in silence. */
void pilot_refresh(struct pilot *pilot);
/* The same, for a guest with a past: what its limits stopped until now is not counted. */
void pilot_start_counting(struct pilot *pilot);
const struct measures *pilot_measures(const struct pilot *pilot);
/* Its process has gone. False if `ended` has been called; else that soon follows its last words. */
bool pilot_hear_out(struct pilot *pilot);
bool pilot_has_ended(const struct pilot *pilot);
