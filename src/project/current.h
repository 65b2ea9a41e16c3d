/* The current folder, as a run shows it. */
#pragma once

#include "policy/policy.h"

/*
 * Adds it to the policy, read-only unless it is there already or is to have a layer. If it is a
 * worktree or a submodule, the git folder that it belongs to is added in the same manner.
 */
int current_folder_show(struct policy *policy, struct error *err);
