/* Whose API key is this? Follows the keys in the state folder, and opens their tenants' fleets. */
#pragma once

#include "sandbox/tenants.h"

#define KEY_ID_SIZE 13

struct access {
	struct tenant operator;
};

/* Lives inside whoever waits. To stop waiting, remove the link. */
struct access_waiter {
	struct list link;
	/* `fleet` is NULL on failure. */
	void (*done)(struct access_waiter *waiter, struct fleet *fleet, const struct error *err);
};

/* NULL if the key is not a valid one. */
struct tenant *access_check(struct access *access, struct span key, char id[KEY_ID_SIZE]);
