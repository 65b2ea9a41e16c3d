/* Moves bytes from one non-blocking socket to another without copying them. SIGPIPE must be
 * ignored. */
#pragma once

#include "base/macros.h"

/* A zeroed one is ready. It holds a pipe only while bytes are in it. */
struct pump {
	int pipe[2];
	size_t held;
	bool ended;
};

enum pump_result {
	PUMP_WAITING, /* for one of the sockets */
	PUMP_YIELDED, /* it has had its share of this turn, and should be run again */
	PUMP_SPENT,   /* the allowance is used up, and all of it has been delivered */
	PUMP_ENDED,   /* so has the input */
};

/* Takes at most *allowance bytes, and lowers it. Returns a pump_result, or a negative errno. */
int pump_run(struct pump *pump, int from, int to, uint64_t *allowance);
void pump_done(struct pump *pump);
