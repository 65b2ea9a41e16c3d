/* The server's side of its keeper, which is started again whenever it is needed and gone. */
#pragma once

#include "base/list.h"
#include "channel/frame.h"
#include "confine/spawn.h"
#include "isolation/egress/egress.h"
#include "isolation/process/keeper_protocol.h"

struct keeper;

/* Lives inside its owner until `done`, which is always called, and only from the event loop. */
struct keeper_call {
	struct list link;
	enum keeper_request request;
	struct buf fields;
	struct fds fds;
	/* `err` is NULL on success. Descriptors that are not taken from `fds` are closed. */
	void (*done)(struct keeper_call *call, struct span reply, struct fds *fds,
	             const struct error *err);
};

/* All arguments must outlive the keeper. `cgroups` is where its own and its sandboxes' are made. */
int keeper_new(const struct policy *policy, const struct egress *egress, const struct ids *ids,
               const struct cgroup_home *cgroups, const char *layers_folder, struct keeper **out,
               struct error *err);
/* Lets the janitor finish first. Accepts NULL. */
void keeper_free(struct keeper *keeper);

/* Calls for the keeper are made in order, and so are those for its janitor. */
void keeper_submit(struct keeper *keeper, struct keeper_call *call);
/* Adds a door to the cgroup, and the rlimits, to a call that starts a process. */
int keeper_call_add_limits(struct keeper *keeper, struct keeper_call *call,
                           const struct cgroup *cgroup, const struct rlimits *rlimits,
                           struct error *err);
