#include "base/pump.h"

#include <fcntl.h>
#include <unistd.h>

#define PIPE_BYTES (512 * KIB)
#define ROUNDS_PER_TURN 8

/* Pipes count against a budget of the user's, so one that is empty is kept for whoever is next. */
static int spare[2] = { -1, -1 };

static int borrow_pipe(struct pump *pump)
{
	if (spare[0] < 0) {
		if (pipe2(spare, O_CLOEXEC | O_NONBLOCK) < 0)
			return last_errno();
		fcntl(spare[0], F_SETPIPE_SZ, (int)PIPE_BYTES);
	}
	pump->pipe[0] = TAKE_FD(spare[0]);
	pump->pipe[1] = TAKE_FD(spare[1]);
	return 0;
}

static void return_pipe(struct pump *pump)
{
	if (pump->held > 0 || spare[0] >= 0) {
		close(pump->pipe[0]);
		close(pump->pipe[1]);
		return;
	}
	spare[0] = pump->pipe[0];
	spare[1] = pump->pipe[1];
}

void pump_done(struct pump *pump)
{
	if (pump->held > 0)
		return_pipe(pump);
	pump->held = 0;
}

static int move(struct pump *pump, int from, int to, uint64_t *allowance)
{
	for (int round = 0; round < ROUNDS_PER_TURN; round++) {
		if (pump->held == 0) {
			if (*allowance == 0)
				return PUMP_SPENT;
			ssize_t taken = splice(from, NULL, pump->pipe[1], NULL,
			                       MIN(*allowance, PIPE_BYTES), SPLICE_F_NONBLOCK);
			if (taken < 0)
				return errno == EAGAIN ? PUMP_WAITING : last_errno();
			pump->ended = taken == 0;
			if (pump->ended)
				return PUMP_ENDED;
			pump->held = (size_t)taken;
			*allowance -= pump->held;
		}
		ssize_t given =
			splice(pump->pipe[0], NULL, to, NULL, pump->held, SPLICE_F_NONBLOCK);
		if (given < 0)
			return errno == EAGAIN ? PUMP_WAITING : last_errno();
		pump->held -= (size_t)given;
	}
	return PUMP_YIELDED;
}

int pump_run(struct pump *pump, int from, int to, uint64_t *allowance)
{
	if (pump->ended)
		return PUMP_ENDED;
	int r = pump->held > 0 ? 0 : borrow_pipe(pump);
	if (r < 0)
		return r;
	r = move(pump, from, to, allowance);
	if (pump->held == 0)
		return_pipe(pump);
	return r;
}
