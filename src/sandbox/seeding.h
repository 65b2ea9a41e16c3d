/*
 * Where a level has seeds, a new sandbox is a copy of one, as it might be of a snapshot. The first
 * that needs a seed has it grown, in a sandbox that no client can find, and the others wait.
 * Whatever goes wrong with keeping a seed, sandboxes still start: they boot.
 */
#pragma once

#include "base/sha256.h"
#include "sandbox/task.h"

struct seed_name {
	struct sha256_text hash;
	bool is_shared; /* another server could have a use for it */
};

/* For a new sandbox that still has its template. */
struct seed_name seed_name_for(const struct sandbox *sandbox);

/* For a new sandbox, in this order. The last is due even after a failure. */
task_step step_await_seed, step_copy_seed, step_release_seed;
/* The task's seed could not be restored. */
void seed_distrust(struct task *task);

void fleet_open_seeds(struct fleet *fleet, const struct state *state);
/* Once no sandbox is left. It takes the loop. */
void fleet_close_seeds(struct fleet *fleet);
