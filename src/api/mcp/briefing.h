/* What a model is told of its sandbox, so that it does not have to find out by failing. */
#pragma once

#include "policy/policy.h"

/* A string. It has no secret, and no path of the host's. */
json_t *mcp_briefing(const struct policy *policy);
