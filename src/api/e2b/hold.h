/* Holds a request back until this server has heard what others have done; see sandbox/news.h. */
#pragma once

#include "api/e2b/e2b.h"
#include "sandbox/news.h"

typedef void hold_fn(const struct e2b_front *front, struct http_exchange *exchange);

/* Calls `then` now or later, unless the client leaves first. The body may be paused by then. */
void hold_for_news(const struct e2b_front *front, struct http_exchange *exchange, enum news news,
                   struct span id, hold_fn *then);
