/* The one file outside the state folder that no sandbox may be shown: a server's TLS key. */
#pragma once

#include "base/error.h"

/* Fails if the template `host` would show it. `path` is clean and absolute; `what` must last. */
int unseen_set(const char *what, const char *path, struct error *err);
/* Fails if this host path, whose links are resolved, holds it. */
int unseen_check(const char *source, struct error *err);
