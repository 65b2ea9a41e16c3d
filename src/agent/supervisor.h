/*
 * A small process between the agent and a command. As a subreaper it inherits whatever the command
 * leaves behind, so it can end the whole tree, even parts that left the session or forked twice.
 * When the command exits by itself, so does the supervisor, and the rest live on under the agent.
 */
#pragma once

#include "agent/launch.h"

struct supervisor {
	pid_t pid;
	int report_fd;
};

/* The result is the command's. The caller reaps the supervisor. */
struct launch_result supervisor_start(struct supervisor *out, const struct launch *launch);
void supervisor_end_tree(const struct supervisor *supervisor);
/* After it has exited: the command's wait status, or that of a kill if it never said. */
int supervisor_finish(struct supervisor *supervisor);
