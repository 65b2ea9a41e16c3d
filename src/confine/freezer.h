/*
 * Stops a sandbox's guests with signals, which needs no cgroup, and later wakes those that it
 * stopped and no others. Parents are stopped first and woken last, so a shell inside notices
 * nothing.
 */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

/* A zeroed one holds nothing. */
struct freezer {
	pid_t *stopped; /* in the order in which they were */
	size_t count;
	pid_t lookout;
	bool with_agent;
	uint64_t began_ms, digest; /* of the attempt that is under way, and its last sweep */
	bool was_still;
};

enum {
	FREEZER_AGAIN = 1,
	FREEZER_WAIT, /* a moment, for signals to take effect */
};

/* One sweep, which does not wait. A guest may slip through it. */
void freezer_hold_back(struct freezer *freezer, int proc_fd);
/*
 * Returns once all guests have been seen stopped at one moment, or thaws them and gives -EBUSY. The
 * caller may then be stopped itself: should a guest run again, the caller is sent SIGCONT.
 */
int freezer_freeze(struct freezer *freezer, int proc_fd);
void freezer_thaw(struct freezer *freezer, int proc_fd);
void freezer_done(struct freezer *freezer);

/* One sweep of freezing, with no lookout: 0 once that is done, -EBUSY, or one of the above. */
int freezer_step(struct freezer *freezer, int proc_fd);
/* Has anything run since? */
bool freezer_has_stirred(const struct freezer *freezer, int proc_fd);
/* For when whoever stopped them is gone: if the agent is stopped, wakes every process. */
void freezer_thaw_inherited(int proc_fd);
