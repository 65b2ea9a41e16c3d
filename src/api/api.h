/* All that a server answers over HTTP. */
#pragma once

#include "api/e2b/e2b.h"

/* An http_handler, whose context is a struct e2b_front. */
void api_handle(void *context, struct http_exchange *exchange);
/* Once no request is left. */
void api_done(void);
