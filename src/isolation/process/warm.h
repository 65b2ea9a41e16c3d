/* The warm process: a Python that has done its imports, and forks a kernel for each sandbox. */
#pragma once

#include "base/loop.h"
#include "isolation/process/join.h"
#include "isolation/process/keeper.h"

struct warm {
	struct keeper *keeper;
	const struct strv *argv; /* of a cold kernel; NULL if there is no warm process */
	struct strv env, modules;
	uint64_t cpus; /* its limit */
	struct cgroup cgroup;
	struct keeper_call call;
	bool starting;
	struct watch socket, status;
	uint64_t started_ms;
};

/*
 * `env`, `modules` and `cpus` are set first. It starts in the background: now if there are modules
 * to import, or else for the first kernel. Kernels start cold whenever it is not there.
 */
int warm_init(struct warm *warm, struct keeper *keeper, const struct strv *argv, struct error *err);
/* After its keeper has been freed. */
void warm_done(struct warm *warm);
/* Sends a copy of each descriptor. */
void warm_fork(struct warm *warm, const struct join_ticket *ticket, int kernel_fd, int pidfd,
               const struct cgroup *cgroup);
