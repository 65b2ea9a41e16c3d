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
