/* What a policy can ask for that takes mounts, or a network of the sandbox's own. */
#pragma once

#include "policy/policy.h"

/* Names the first such thing. */
int landlock_refuse(const struct policy *policy, struct error *err);
