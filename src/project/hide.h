/* Which paths of the host --hide, --show and the defaults make unreadable. */
#pragma once

#include "policy/policy.h"

#define HIDDEN_MAX 2048

/*
 * Adds the real path of each match that lies in a shown path, sorted, and none beneath another. The
 * current folder must be among the policy's mounts by now, if it is to be shown.
 */
int hide_find(const struct policy *policy, struct strv *out, struct error *err);
