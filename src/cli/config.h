/* `--config`: a policy file that may have a subcommand's own flags too, under their names. */
#pragma once

#include "cli/options.h"

/* Sets the own options that no flag has, and leaves the rest in `invocation->config`. */
int config_read(struct invocation *invocation, const struct syntax *syntax, const char *path,
                struct error *err);
