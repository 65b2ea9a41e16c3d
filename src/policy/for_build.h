/* What a server hands to its builder of a tenant's policy: all that a step gets, but no host path.
 */
#pragma once

#include "policy/policy.h"

/* It says where secrets come from, and holds none of their values. */
json_t *policy_pack_for_build(const struct policy *policy);
/* Into a policy that has only its defaults. It borrows from `packed`. Both ends are of one
 * installation. */
int policy_unpack_for_build(struct policy *policy, json_t *packed, struct error *err);
