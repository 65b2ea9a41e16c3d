/* `--setup`: a first command, in a machine of its own that is gone before the real one starts. */
#pragma once

#include "cli/options.h"
#include "cli/run_result.h"

/* Runs the loop until it is over. Limits that it hit are noted in `result`. */
int run_setup(const struct invocation *invocation, struct isolation *isolation, const char *id,
              struct run_result *result, struct error *err);
