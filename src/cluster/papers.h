/* Small values that all servers share, each in a Secret of its own. */
#pragma once

#include "cluster/cluster.h"

struct paper {
	const char *scope, *kind; /* lower-case letters, digits and "-" */
	const char *id;           /* any text */
};

/* Lives inside its owner. To stop following, remove the link. */
struct paper_follower {
	struct list link;
	struct paper which; /* without an id */
	void (*changed)(struct paper_follower *follower);
};

void papers_follow(struct cluster *cluster, struct paper_follower *follower);
/* Adds the value, unless `out` is NULL. Returns its version, on the heap; NULL if there is none. */
char *paper_read(const struct cluster *cluster, const struct paper *paper, struct buf *out);
/* Each of that scope and kind. */
void papers_visit(const struct cluster *cluster, const struct paper *which,
                  void (*visit)(void *owner, struct span value), void *owner);
/* An empty value deletes it. KUBE_CONFLICT unless it still has that version, which may be NULL. */
void paper_write(struct cluster *cluster, const struct paper *paper, const char *version,
                 struct span value, cluster_done_fn *done, void *owner);
/* See mirror_catch_up(). */
void papers_catch_up(struct cluster *cluster, struct mirror_waiter *waiter);
