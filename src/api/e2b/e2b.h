/* The E2B front: its control plane, envd and code interpreter, all on one port. */
#pragma once

#include "http/server.h"
#include "sandbox/access.h"

#define ENVD_VERSION "0.6.13"

struct e2b_front {
	struct access *access;
	const char *domain; /* a sandbox's port is at PORT-ID.DOMAIN; it may end in ":PORT" */
	bool on_loopback;
	bool manages_keys; /* for the operator's first key */
	bool is_draining;
};

/* An http_handler, whose context is a struct e2b_front. */
void e2b_handle(void *context, struct http_exchange *exchange);
/* For struct access_hooks. */
void e2b_evict(const struct fleet *fleet);
void e2b_drop_revoked(struct access *access);
/* Requests that are under way, but for those to the ports of sandboxes. */
size_t e2b_count_jobs(void);
/* Once no job is left. */
void e2b_done(void);
