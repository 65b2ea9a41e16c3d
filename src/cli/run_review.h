/* The layer of a run under --review or --scratch, and what becomes of it afterwards. */
#pragma once

#include "cli/run_result.h"

struct run_review;

/* Sets the policy's `layer` if the run needs one. Otherwise *out stays NULL. */
int run_review_begin(struct invocation *invocation, struct run_review **out, struct error *err);
/* Once the sandbox is gone and the terminal restored. Accepts NULL. */
void run_review_conclude(struct run_review *review, struct run_result *result);
