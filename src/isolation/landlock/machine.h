/* hutch's side of the warden: starts it, hears from it, and watches the limits meanwhile. */
#pragma once

#include "base/worker.h"
#include "isolation/landlock/grants.h"
#include "isolation/process/monitor.h"

/* What a machine is started from. */
struct landlock_site {
	const struct policy *policy;
	int abi;
	struct private_folder folder;
	struct grants grants;
	struct cgroup_home home;
	int proxy_fd; /* the listener, until the gateway takes it */
	uint16_t proxy_port;
};

/* Weighs the private folder now and then, off the loop. */
struct scales {
	struct worker *worker;
	struct job job;
	struct timer due;
	uint64_t bytes, took_ms;
};

struct landlock_machine {
	struct machine base;
	struct landlock_site *site;
	const struct machine_events *events;
	void *owner;
	char id[48];
	struct cgroup cgroup;
	struct cgroup_home held;
	struct monitor monitor;
	struct usage audited;
	struct scales scales;
	struct egress_link *egress;
	pid_t warden;
	struct watch link;
	struct timer measure_due;
	int channel_fd;
	bool connected, stop_wanted;
	struct error failure;
};

/* A machine can be started once. Afterwards, even on failure, landlock_machine_done() is due. */
int landlock_machine_start(struct landlock_machine *machine, struct isolation *isolation,
                           struct landlock_site *site, const struct machine_spec *spec,
                           struct error *err);
/* Accepts a zeroed one. */
void landlock_machine_done(struct landlock_machine *machine);
void landlock_machine_stop(struct machine *base);
void landlock_machine_measure(struct machine *base, bool closely);
int landlock_machine_freeze(struct machine *base, bool frozen);
void landlock_machine_set_rules(struct machine *base, json_t *client_rules);
