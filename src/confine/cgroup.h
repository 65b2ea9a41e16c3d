/* Limits on memory, processes and processor time, through cgroup v1 or v2. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/socket.h"

/* A controller is named by the bit of its limit. */
#define CONTROLLER(limit) (1U << (limit))
#define CONTROLLERS_ALL (CONTROLLER(LIMIT_MEMORY) | CONTROLLER(LIMIT_CPUS) | CONTROLLER(LIMIT_PIDS))
#define CGROUP_TREES_MAX 3

/* A cgroup in which we may create others: one folder under v2, one for each controller under v1. */
struct cgroup_home {
	int version;          /* 0 where there is none */
	unsigned controllers; /* those that its children get */
	size_t tree_count;
	struct cgroup_tree {
		int fd;
		unsigned controllers;
	} trees[CGROUP_TREES_MAX];
	const char *route;  /* for people: how it was come by, or why there is none */
	bool stepped_aside; /* we moved into a child, and should move back */
};

/* It holds no descriptor, so that thousands can exist at once. A zeroed one does not exist. */
struct cgroup {
	const struct cgroup_home *home;
	char name[48];
};

/* What a process needs to get into a cgroup, and no more. */
struct cgroup_door {
	int dir_fd; /* v2 only, else -1 */
	struct fds entrances;
};

struct cgroup_usage {
	uint64_t oom_kills, refused_forks, processes, peak_memory;
};

/* Finds a home for as many of the wanted controllers as it can. Finding none is no error. */
void cgroup_home_find(struct cgroup_home *home, unsigned wanted);
/* The same, for cgroups that are to outlast a restart of the systemd service that we may be. */
void cgroup_home_find_lasting(struct cgroup_home *home, unsigned wanted);
void cgroup_home_done(struct cgroup_home *home);
/* Removes the cgroups of hutch processes that were killed. */
void cgroup_home_sweep(const struct cgroup_home *home);

/* A limit that is UNLIMITED, or whose controller the home lacks, is not set. */
int cgroup_create(const struct cgroup_home *home, const char *name, const struct limits *limits,
                  struct cgroup *out, struct error *err);
/* Creates this process's own cgroup, which is safe from sweeps for as long as `held` is open. */
int cgroup_claim(const struct cgroup_home *home, const struct limits *limits, struct cgroup *out,
                 struct cgroup_home *held, struct error *err);
/* In the claim `name` of a process that has ended, removes what is empty, and then itself. */
void cgroup_claim_tidy(const struct cgroup_home *held, const char *name);
/* Lets cgroups be created in a claimed one. */
int cgroup_allow_children(const struct cgroup_home *held, struct error *err);
/* Under v2, lets another user start processes directly in `name` ("." for the home itself). */
void cgroup_share(const struct cgroup_home *home, const char *name, uid_t uid, gid_t gid);
/* -EBUSY while something still lives in it. */
int cgroup_remove(struct cgroup *group);
void cgroup_read_usage(const struct cgroup *group, struct cgroup_usage *out);
/* False if it keeps no count. */
bool cgroup_read_memory(const struct cgroup *group, uint64_t *used, uint64_t *cached);

int cgroup_door_open(const struct cgroup *group, struct cgroup_door *out, struct error *err);
void cgroup_door_done(struct cgroup_door *door);
#define AUTO_DOOR CLEANUP(cgroup_door_done)
/* Moves the caller, which must have one thread. Safe after clone(). */
int cgroup_enter(const struct cgroup_door *door);

/* The kernel's name for the controller of a limit, or NULL. */
const char *cgroup_controller_name(enum limit limit);
/* Under v2, turns controllers on ('+') or off ('-') for a folder's children. */
int cgroup_switch_controllers(int dir_fd, unsigned controllers, char sign);
