/* The company's proxy, from HTTPS_PROXY and NO_PROXY. */
#pragma once

#include "base/error.h"
#include "policy/address.h"

struct company_proxy {
	struct destination at;
	char *authorization; /* a whole header line, or empty */
	bool unusable;       /* so connections fail, instead of going round it */
};

/* Reads the variables, either of which may be NULL. The second must last. */
void company_configure(const char *url, const char *exceptions);
/* NULL if the destination is to be dialled directly. */
const struct company_proxy *company_proxy_for(const struct destination *to);
