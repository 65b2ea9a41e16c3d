/*
 * A sandbox's record is an annotation of its Sandbox, so that one write changes the record, whether
 * it has a pod, and when it ends. `level` is from cluster_open_level().
 */
#pragma once

#include "cluster/cluster.h"

struct record_change {
	const char *id;
	struct span sealed;
	struct span former; /* as it was read; empty for a new sandbox, whose machine must be up */
	bool rests;
	uint64_t shutdown_ms; /* Unix time at which the cluster deletes it by itself; 0 for never */
	cluster_done_fn *done;
	void *owner;
};

/* Calls `changed` for each that there is, and from then on whenever one may have, or has gone. */
void records_follow(struct isolation *level, void (*changed)(void *owner, const char *id),
                    void *owner);
/* Adds the latest that we know of. False if there is none. */
bool records_read(const struct isolation *level, const char *id, struct buf *sealed);
/* NULL if there is no record. The result lasts as long as the level. */
const struct protections *records_protections(struct isolation *level, const char *id);
/* Has its pod gone, since it was told to rest? */
bool records_at_rest(const struct isolation *level, const char *id);

/* KUBE_CONFLICT if it is no longer `former`; what it is can then be read. */
void records_write(struct isolation *level, const struct record_change *change);
/* Deletes the sandbox, stored or not, with its files. After a failure it keeps trying. */
void records_remove(struct isolation *level, const char *id, cluster_done_fn *done, void *owner);

/* See mirror_catch_up(). NULL is for all, of every scope. */
void records_catch_up(struct cluster *cluster, const char *id, struct mirror_waiter *waiter);
