/* The server's side of its keeper, which is started again whenever it is needed and gone. */
#pragma once

#include "base/list.h"
#include "channel/frame.h"
#include "confine/spawn.h"
#include "isolation/process/furnished.h"
#include "isolation/process/keeper_protocol.h"
#include "isolation/runners.h"

struct keeper;

/* Lives inside its owner until `done`, which is always called, and only from the event loop. */
struct keeper_call {
	struct list link;
	enum keeper_request request;
	struct buf fields;
	struct fds fds;
	const struct keeper *janitor; /* if any, the call is slowed while that one is behind */
	/* `err` is NULL on success. Descriptors that are not taken from `fds` are closed. */
	void (*done)(struct keeper_call *call, struct span reply, struct fds *fds,
	             const struct error *err);
};

/* What a keeper needs to outlive its server. */
struct keeper_legacy {
	int folder_fd; /* for its socket */
	struct buf fields;
	struct fds cgroups; /* borrowed */
};

/* All that it points at must outlive the keeper. */
struct keeper_spec {
	const struct policy *policy;
	const struct egress *egress;
	const struct ids *ids;
	const struct cgroup_home *cgroups; /* where its own and its sandboxes' are made */
	const char *layers_folder;
	const char *volumes_folder;            /* may be NULL */
	const struct keeper_legacy *legacy;    /* NULL if it is to end with us */
	const struct furnished *furnished;     /* NULL for `host` */
	const struct host_runner *runsc, *vmm; /* zeroed where the host has none */
	unsigned serial;                       /* tells a server's keepers apart */
};

int keeper_new(const struct keeper_spec *spec, struct keeper **out, struct error *err);
/* The fields of its KEEPER_CONFIGURE. */
struct span keeper_configuration(const struct keeper *keeper);
/* Has it calls to answer? */
bool keeper_is_busy(const struct keeper *keeper);
/* Creates a cgroup beside the keeper's own, with `role` and its serial for a name. */
int keeper_create_cgroup(const struct keeper *keeper, const char *role, const struct limits *limits,
                         struct cgroup *out, struct error *err);
/* It has a sandbox for the next server, so freeing it will not end its process. */
void keeper_spare(struct keeper *keeper);
/* Lets the janitor finish first. Accepts NULL. */
void keeper_free(struct keeper *keeper);

/* Calls for the keeper are made in order, and so are those for its janitor. */
void keeper_submit(struct keeper *keeper, struct keeper_call *call);
/* For a request that has no reply. It overtakes calls, and arrives even if we are killed next. */
int keeper_tell(struct keeper *keeper, struct span fields, const struct fds *fds,
                struct error *err);
/* Adds a door to the cgroup, and the rlimits, to a call that starts a process. */
int keeper_call_add_limits(struct keeper *keeper, struct keeper_call *call,
                           const struct cgroup *cgroup, const struct rlimits *rlimits,
                           struct error *err);
