/* What git needs to know inside a sandbox: who the user is, and how to use a forge's token. */
#pragma once

#include "policy/policy.h"

/* For a finished policy. Either of `name` and `email` may be NULL. */
void policy_configure_git(struct policy *policy, const char *name, const char *email);
