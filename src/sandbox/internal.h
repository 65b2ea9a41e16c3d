/* What sandbox.c and call.c share. */
#pragma once

#include "base/loop.h"
#include "channel/channel.h"
#include "sandbox/sandbox.h"

#define FLEET_BUCKETS 1024

/* The states follow one another in this order. A failure at any point leads to stopping. */
enum sandbox_state {
	SANDBOX_RECORDING, /* the store is noting the intent */
	SANDBOX_STARTING,  /* until the agent has answered */
	SANDBOX_RUNNING,
	SANDBOX_STOPPING, /* until its processes have ended */
	SANDBOX_STOPPED,  /* until its files are gone */
};

struct fleet {
	const struct policy *policy;
	struct isolation *isolation;
	struct store *store;
	struct vault *vault;
	struct volumes *volumes;
	struct template_store templates; /* zeroed until there is one */
	struct list all, buckets[FLEET_BUCKETS];
	size_t count;
	uint64_t last_serial;
	bool closing;
};

struct sandbox {
	struct list link, bucket_link;
	struct fleet *fleet;
	enum sandbox_state state;
	struct sandbox_info info;
	struct strv env;
	struct template_handle template; /* until its machine starts; zeroed for `host` */
	struct machine *machine;
	struct channel *channel;
	struct timer deadline;
	struct usage usage;
	struct error failure;
	struct list start_waiters, stop_waiters, usage_waiters;
	size_t call_count;
};

/* Ends a sandbox that has misbehaved, and logs why. */
void sandbox_abort(struct sandbox *sandbox, const char *reason);
/* The waiter, if any, hears once `usage` is fresh, or that the sandbox has ended. */
void sandbox_measure(struct sandbox *sandbox, struct sandbox_waiter *waiter);

/* In rules.c. */
int fleet_check_rules(const struct fleet *fleet, json_t *rules, struct error *err);
/* With the stored secrets in them, for the gateway. May be NULL. */
json_t *sandbox_expanded_rules(const struct sandbox *sandbox);
void fleet_on_secret_changed(void *fleet);
