/* Starts a guest's program. Its environment applies at the final exec, and nowhere before. */
#pragma once

#include "agent/user.h"
#include "base/strv.h"
#include "channel/protocol.h"

#define LAUNCH_FDS 4

struct launch {
	struct strv argv, env;
	char *cwd;
	struct user user;
	/* Borrowed. They become descriptors 0 to 3; a negative one is /dev/null, or for 3, closed.
	 */
	int fds[LAUNCH_FDS];
	int terminal_fd; /* if not negative, becomes the controlling terminal */
	/* With a terminal: its parent leads the session, and it gets a process group there. */
	bool is_job, in_background;
	bool needs_signals; /* the terminal may send none, so its parent leads, and sends them */
	int announce_fd; /* if not negative, is sent the launch_result that a success would give */
};

struct launch_result {
	pid_t pid;
	int code; /* a negative errno, or 0 */
	enum spawn_stage stage;
};

/* Must be called while the agent can still open its own files in /proc. */
int launch_init(void);
/* Reads ARG, ENV, CWD and USER. Afterwards, even on failure, launch_done() is due. */
int launch_parse(struct launch *launch, struct span fields, struct error *err);
void launch_done(struct launch *launch);
#define AUTO_LAUNCH CLEANUP(launch_done)

/* While on, new children are the first that the kernel kills at the memory limit, before us. */
void launch_mark_expendable(bool on);
/* While that is on: their oom_score_adj, in place of the highest. */
void launch_set_score(int score);
/* Returns once the program runs, as the leader of a new process group, or has failed to. */
struct launch_result launch_run(const struct launch *launch);
int launch_explain(const struct launch *launch, struct launch_result result, struct error *err);

static inline bool launch_is_led(const struct launch *launch)
{
	return launch->is_job || launch->needs_signals;
}
