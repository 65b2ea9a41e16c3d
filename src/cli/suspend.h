/* Stopping this process as a shell's job. */
#pragma once

#include "base/macros.h"

/* Notes how we were started. Before anything changes what SIGTSTP does. */
void suspend_prepare(void);
/* Would a shell notice that we had stopped, and could it continue us? */
bool suspend_is_possible(void);
/*
 * Stops with SIGTSTP, SIGTTIN or SIGTTOU, which the caller has blocked, and returns once continued:
 * at the latest at `deadline_ms` on the monotonic clock, unless that is 0. `with_group` takes the
 * rest of our job along, as a key would have done.
 */
void suspend_self(int signal, bool with_group, uint64_t deadline_ms);
