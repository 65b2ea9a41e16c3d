/* Starts the warden, with its orders. */
#pragma once

#include "isolation/landlock/machine.h"

/* Returns our end of its link. `channel_fd` is borrowed. The caller reaps it. */
int warden_summon(const struct landlock_site *site, const struct monitor *monitor, int channel_fd,
                  pid_t *pid, struct error *err);
