/* The few HTTP responses that Firecracker gives. The driver is static, so it has no llhttp. */
#pragma once

#include "base/span.h"

/* Returns the status, 0 if more is to come, or -EPROTO. The body borrows from the input. */
int response_parse(struct span in, struct span *body);
