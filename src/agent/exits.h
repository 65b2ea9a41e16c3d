/* How commands ended lately, for a client that connects just too late. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/* Does a request's TAG, or else its PID, name this command? `tag` may be NULL. */
bool request_names(struct span request, pid_t pid, const char *tag);

void exits_record(pid_t pid, const char *tag, struct span outcome);
/* The latest that a request names: its pid, or 0. The outcome lasts until the next call. */
pid_t exits_find(struct span request, struct span *outcome);
