/* What is in force, as the JSON that `--report` and the API share. */
#pragma once

#include "base/json.h"
#include "isolation/isolation.h"

json_t *protections_to_json(const struct protections *protections, const struct limits *limits);
/* Fails with the cure if the policy is --strict, and one of its limits would be soft. */
int protections_refuse_soft(const struct protections *protections, const struct policy *policy,
                            struct error *err);
