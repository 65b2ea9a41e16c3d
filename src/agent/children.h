/* As PID 1 the agent reaps every orphan, and tells those who wait for a particular process. */
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include "base/list.h"

struct child_watch {
	struct list link;
	pid_t pid;
	void (*exited)(struct child_watch *watch, int status, const struct rusage *usage);
};

int children_init(void);
/* The watch stops by itself before `exited` is called. */
void child_watch_start(struct child_watch *watch, pid_t pid,
                       void (*exited)(struct child_watch *, int, const struct rusage *));
void child_watch_stop(struct child_watch *watch);
