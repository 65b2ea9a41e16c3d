/*
 * A small process between the agent and a command. As a subreaper it inherits whatever the command
 * leaves behind, so it can end the whole tree, even parts that left the session or forked twice.
 * When the command exits by itself, so does the supervisor, and the rest live on under the agent.
 *
 * For a job it also does a shell's part. It leads the terminal's session, since the kernel would
 * not stop a session's leader for Ctrl-Z, and it reports when the command has stopped.
 */
#pragma once

#include "agent/launch.h"
#include "base/loop.h"

struct supervisor {
	pid_t pid;
	struct watch reports;
	int status;
	void (*stopped)(struct supervisor *supervisor, int signal);
};

/* The result is the command's. The caller reaps the supervisor. */
struct launch_result supervisor_start(struct supervisor *out, const struct launch *launch,
                                      void (*stopped)(struct supervisor *, int));
void supervisor_end_tree(const struct supervisor *supervisor);
void supervisor_move(const struct supervisor *supervisor, bool to_background, bool and_continue);
/* For a job, or a launch that needs signals. */
void supervisor_signal_foreground(const struct supervisor *supervisor, int signal);
/* After it has exited: the command's wait status, or that of a kill if it never said. */
int supervisor_finish(struct supervisor *supervisor);

static inline bool supervisor_lives(const struct supervisor *supervisor)
{
	return watch_active(&supervisor->reports);
}
