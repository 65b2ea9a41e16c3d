/* Whom a request is for, and the way in to the ports of sandboxes. */
#pragma once

#include "api/e2b/e2b.h"

#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999

struct e2b_addressee {
	struct span id; /* its data is NULL for the control plane */
	uint16_t port;  /* 0 if it is malformed */
	bool by_host;
};

/* A Host of the form PORT-ID.DOMAIN wins over the routing headers, which a page could set. */
struct e2b_addressee e2b_addressee(const struct e2b_front *front,
                                   const struct http_request *request);
/* False for a name that a web page may have rebound to loopback. */
bool e2b_host_is_ours(const struct e2b_front *front, const struct http_request *request);
/* For any port but those two. */
void e2b_proxy_port(const struct e2b_front *front, struct http_exchange *exchange,
                    const struct e2b_addressee *to);
/* Cuts every request and tunnel that is open to this tenant's ports. */
void e2b_end_visits(const struct fleet *fleet);
