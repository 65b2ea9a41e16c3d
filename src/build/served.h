/* A build for a server's client: the builder's end of layers/build_order.h. */
#pragma once

#include "policy/policy.h"

/* `policy` is of `context`, and has only its defaults. A failure has been reported. */
int served_build(struct policy_context *context, struct policy *policy);
