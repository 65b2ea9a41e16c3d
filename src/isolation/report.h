/* What is in force, as the JSON that `--report` and the API share. */
#pragma once

#include "base/json.h"
#include "isolation/isolation.h"

json_t *protections_to_json(const struct protections *protections, const struct limits *limits);
