/*
 * One command of a template's build. It runs in a sandbox of its own, with a server's privileges
 * (root, users and setuid are real), behind the gateway, at the policy's level and under its
 * limits. What it changes becomes a layer.
 */
#pragma once

#include "layers/store.h"
#include "policy/policy.h"

struct build_step {
	const struct strv *layer_paths; /* of the trees, the lowest first; there may be none */
	const struct strv *argv;        /* argv[0] is looked for in the PATH of `env` */
	/* PATH and HOME have defaults. The policy's variables and the gateway's are added. */
	const struct strv *env;
	const char *user; /* as an image has it; NULL for root, which with one id is the only one */
	const char *workdir; /* absolute, and created if it is missing; NULL for "/" */
	/* Gets stdout and stderr as they come, unescaped. */
	void (*output)(void *owner, bool is_stderr, struct span bytes);
	void *owner;
	int input_fd; /* borrowed, and becomes stdin; 0 for an empty one */
};

/*
 * Runs the event loop, which must exist, until the command and all that it started have ended.
 * SIGPIPE must be ignored. The policy's timeout is for this one step.
 *
 * Returns 0 if the command ran to its end, and `status` is then its wait status. If that is 0, the
 * draft's LAYER_TREE, which must have been empty, holds the changes and nothing of hutch's own, and
 * is ready for layer_draft_commit(). A command that cannot start, or fails at a limit, is an error.
 */
int build_step_run(const struct policy *policy, const struct build_step *step,
                   const struct layer_draft *draft, int *status, struct error *err);
