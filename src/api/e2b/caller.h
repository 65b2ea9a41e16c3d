/*
 * Who asks the control plane: the holder of an API key, or of a login to the dashboard. A login is
 * the key's id and a time, signed, so that the key itself need not stay in a browser. It is no
 * cookie, which a guest's page on the same site could set, or ride on.
 */
#pragma once

#include "api/e2b/route.h"

#define DASHBOARD_LABEL "dashboard"
#define LOGIN_LASTS_MS (12 * 3600000ULL)

/* NULL for a stranger. `route` may be NULL. */
struct tenant *caller_identify(const struct e2b_front *front, const struct http_request *request,
                               const struct route *route, struct key_id *id);
/* On the heap. */
char *caller_make_login(const struct e2b_front *front, const struct key_id *id, uint64_t ends_ms);

bool host_is_dashboard(const struct e2b_front *front, const struct http_request *request);
/* Does its Origin say that it comes from the dashboard's page? */
bool caller_is_dashboard(const struct e2b_front *front, const struct http_request *request);
/* For the links that it is given, which may lead through a proxy that has the TLS. */
bool caller_is_secure(const struct http_exchange *exchange);
