/* The `landlock` level, for `run` on hosts that forbid namespaces. See docs/landlock.md. */
#pragma once

#include "isolation/isolation.h"

int landlock_open(const struct policy *policy, struct isolation **out, struct error *err);
