/*
 * A download runs on the host, outside the gateway. When a server's client chooses it, each request
 * is first judged as the gateway would judge that client's sandboxes.
 */
#pragma once

#include "policy/network.h"

struct vetted_request {
	const char *method, *host, *port, *path; /* as libcurl has read them from the URL */
};

struct vetted {
	/* For CURLOPT_RESOLVE, so that the addresses that were judged are those dialled. */
	char pin[1024];
	bool is_direct; /* the operator has placed it, so no proxy is asked */
};

/* -EPERM if it is refused. */
int vet_request(const struct network *network, const struct vetted_request *request,
                struct vetted *out, struct error *err);
/* The pure part of that, for one address: NULL, or what kind of address it is. */
const char *vet_address(const struct network *network, const struct destination *to,
                        const struct ip *ip, bool is_own);
