/*
 * Watches one machine's limits from outside. Where a cgroup keeps a limit, this only reads what
 * happened. Where none does, this is the watchdog that keeps it.
 */
#pragma once

#include "base/loop.h"
#include "confine/freezer.h"
#include "confine/spawn.h"
#include "isolation/isolation.h"

struct monitor {
	struct limits limits;
	const struct cgroup *cgroup;
	unsigned soft; /* CONTROLLER() bits of the limits that are set and have no cgroup */
	bool scratch_is_disk, reports_stuck;
	/* PID 1 is a pilot, which serves a guest's kernel: it is stopped or killed like any other.
	 */
	bool first_is_guest;
	struct handles handles;
	/* Optional: whether files that are kept outside the scratch space exceed the disk limit. */
	bool (*layer_is_full)(struct monitor *monitor);
	struct usage usage;
	void (*changed)(struct monitor *monitor);

	struct timer tick;
	uint64_t memory_now, refused_forks;
	uint64_t pushing_since_ms[LIMIT_COUNT];
	uint64_t started_ms, sampled_ms, cpu_ms;
	int64_t cpu_debt_ms;
	bool throttled;
	struct freezer freezer;
};

/* The limits as the kernel should have them: the agent is not one of the guest's processes. */
struct limits monitor_kernel_limits(const struct limits *limits);
struct rlimits monitor_rlimits(const struct monitor *monitor);
/* Describes memory, cpus, pids and the timeout. */
void monitor_describe(const struct cgroup_home *home, struct protections *out);
unsigned monitor_wanted_controllers(const struct limits *limits);

void monitor_init(struct monitor *monitor, const struct limits *limits,
                  const struct cgroup_home *home, const struct cgroup *cgroup);
/* Once the handles are there. */
void monitor_start(struct monitor *monitor);
/* Brings `usage` up to date, just after a command has ended. */
void monitor_refresh(struct monitor *monitor);
/* Stops watching, and hands over the guests that it was holding back. */
struct freezer monitor_rest(struct monitor *monitor);
/* Goes on after that, or starts on a machine that has run for a while. */
void monitor_resume(struct monitor *monitor);
/* All but the disk. */
void monitor_gauge(const struct monitor *monitor, struct gauges *out);
/* See freezer_freeze(). */
int monitor_freeze(struct monitor *monitor, bool frozen);
void monitor_done(struct monitor *monitor);
