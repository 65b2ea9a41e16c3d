/* Whose API key is this? Follows the keys in the state folder, and opens their tenants' fleets. */
#pragma once

#include "sandbox/tenants.h"
#include "state/keys.h"

struct access;

/* What the server's main does for this module. Each is given `owner`. */
struct access_hooks {
	void *owner;
	int (*make_policy)(void *owner, const struct tenant_record *record, struct policy **out,
	                   struct error *err);
	void (*free_policy)(struct policy *policy);
	/* Ends the fleet's requests: it is about to close, or its tenant has been locked out. */
	void (*evict)(const struct fleet *fleet);
	/* Ends those of keys that access_find_holder() no longer knows. */
	void (*drop_revoked)(struct access *access);
};

/* Lives inside whoever waits. To stop waiting, remove the link. */
struct access_waiter {
	struct list link;
	/* `fleet` is NULL on failure. */
	void (*done)(struct access_waiter *waiter, struct fleet *fleet, const struct error *err);
};

/*
 * Opens the operator's fleet, and those of the tenants that have left something here. Runs the loop
 * meanwhile. Afterwards, even on failure, access_close() is due.
 */
int access_open(const struct access_hooks *hooks, struct state *state, const struct policy *policy,
                bool on_loopback, struct access **out, struct error *err);
/* `close` is fleet_close() or fleet_leave(). Accepts NULL. */
void access_close(struct access *access, void (*close)(struct fleet *fleet));
/* Opens and reopens fleets, so it runs the loop: call it between turns, never from a callback. */
void access_tend(struct access *access);
const struct tenant *access_operator(const struct access *access);

/* Takes in any change to the keys. It costs two stat() calls if there is none. */
void access_refresh(struct access *access);
/* NULL if the key is not a valid one. One from the roster has no id, and leaves `id` alone. */
struct tenant *access_check(struct access *access, struct span key, struct key_id *id);
/* NULL once the key has been revoked. */
struct tenant *access_find_holder(const struct access *access, const struct key_id *id);
bool access_is_first_key(const struct access *access, const struct key_id *id);
/* The waiter hears, at once if it can, that the tenant's fleet is open or cannot be. */
void access_await_fleet(struct tenant *tenant, struct access_waiter *waiter);
