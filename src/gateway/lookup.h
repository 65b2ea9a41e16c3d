/* Looks names up with the host's own resolver, on threads. Only allowed names may get here. */
#pragma once

#include "base/list.h"
#include "policy/address.h"

#define LOOKUP_ADDRESSES_MAX 8

struct lookup_result {
	struct ip addresses[LOOKUP_ADDRESSES_MAX];
	size_t count;
	bool no_such_name; /* with no addresses and not this, the resolver failed */
	bool not_tried;    /* the sandbox has too many lookups waiting */
};

/* Lives inside whoever waits. To stop waiting, remove the link. */
struct lookup_waiter {
	struct list link;
	void (*done)(struct lookup_waiter *waiter, const struct lookup_result *result);
};

/* One sandbox's lookups: a short cache, and a share of the threads. */
struct lookups {
	struct list entries; /* oldest first */
	size_t count, running;
};

void lookups_init(struct lookups *lookups);
/* Those who still wait hear nothing. */
void lookups_done(struct lookups *lookups);
/* The result, if it is known at once. Else NULL, and the waiter hears it from the loop. */
const struct lookup_result *lookups_find(struct lookups *lookups, const struct hostname *name,
                                         struct lookup_waiter *waiter);
