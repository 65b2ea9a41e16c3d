#include "api/e2b/route.h"

extern const struct route e2b_template_routes[], e2b_build_routes[];
const struct route e2b_template_routes[] = { { 0 } }, e2b_build_routes[] = { { 0 } };
