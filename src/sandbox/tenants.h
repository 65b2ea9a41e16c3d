/* The process's tenants. Each has a fleet, with a policy and a store that no other shares. */
#pragma once

#include "sandbox/sandbox.h"
#include "state/quotas.h"

struct tenant {
	const char *name; /* lower-case letters, digits and "-" */
	bool is_operator;
	bool offers_host_template;
	struct quotas quotas;
	/* Its `store_path` and `store_fd` are this tenant's own folder. */
	const struct state *state;
	const struct policy *policy;

	struct list link;
	struct fleet *fleet; /* NULL until it is open */
	bool locked_out;     /* it has no key left, so its tokens open nothing either */
};

/* Before its fleet is opened with `policy`. To undo it, remove the link. */
void tenants_add(struct tenant *tenant);
/* Never NULL, even while the fleet opens. */
const struct tenant *fleet_tenant(const struct fleet *fleet);
int tenant_check_host_template(const struct fleet *fleet, struct error *err);
/* Those that are locked out do not count. */
bool tenants_are_several(void);

/*
 * For requests that carry no key, only a token or a signature, which the caller must then check.
 * Tenants that are locked out are passed over. Start with NULL.
 */
struct fleet *tenants_next_fleet(const struct fleet *previous);
/* Running or paused. */
struct sandbox *tenants_find_sandbox(const char *id);
