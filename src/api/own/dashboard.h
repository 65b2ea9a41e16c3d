/*
 * The dashboard's page. It has a host of its own, dashboard.DOMAIN, under which nothing of a
 * guest's can be opened: no port, and no signed URL.
 */
#pragma once

#include "api/e2b/e2b.h"

/* True if it has answered: with a file, the way to the dashboard, or a refusal. */
bool dashboard_answer(const struct e2b_front *front, struct http_exchange *exchange);
