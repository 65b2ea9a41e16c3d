/* The life of a confined process tree, which is the same however it was started. */
#pragma once

#include "isolation/piloted/pilot.h"
#include "isolation/process/monitor.h"

struct process_machine {
	struct machine base;
	const struct machine_events *events;
	void *owner;
	struct cgroup cgroup;
	struct limits limits; /* the guest's; the monitor's are those of the walls */
	struct monitor monitor;
	char id[48];
	bool is_setup;
	json_t *client_rules;
	struct egress_link *egress;
	struct usage audited;
	int *root_fd;              /* if set, is given the root that the machine hands over */
	struct watch status, exit; /* the latter holds the pidfd of PID 1 */
	struct timer measure_due;
	int channel_fd;
	int aliases_fd; /* from egress_new_aliases(), or -1 */
	bool connected, stop_wanted;
	struct error failure;

	/* Only where it has a kernel of its own. */
	struct pilot *pilot;
	struct buf boot;  /* FRAME_BOOT's fields, until it is done */
	bool is_resting;  /* its pilot may be stopped, and is asked nothing */
	bool has_exited;  /* and its pilot's last words are awaited */
	char *unrestored; /* what `base` has of that name */
	/* Optional: it did not come up. Returns true if it has been started again. */
	bool (*retry)(struct process_machine *machine);

	/* Optional: the walls stand, and no guest runs yet. A failure stops the machine. */
	int (*prepare)(struct process_machine *machine, struct error *err);
	/* Called after `stopped`. It must remove the cgroup, send `removed` and free the machine.
	 */
	void (*clean_up)(struct process_machine *machine);
};

static inline struct process_machine *process_machine_of(struct machine *machine)
{
	return CONTAINER_OF(machine, struct process_machine, base);
}

void process_machine_init(struct process_machine *machine, struct isolation *isolation,
                          const struct machine_spec *spec, const struct limits *of_walls,
                          const struct cgroup_home *home);
/* Its PID 1 is a pilot. Takes over the control channel. `boot` is due before it is attached. */
void process_machine_take_pilot(struct process_machine *machine, int control_fd, bool is_emulated);
/* Within `retry`: makes it as it was before it had a process. */
void process_machine_reset(struct process_machine *machine, const struct cgroup_home *home);
/* Takes over both descriptors. */
void process_machine_attach(struct process_machine *machine, int pidfd, int status_fd);
/* For one that runs already, once its monitor has the handles. Takes over the pidfd. */
void process_machine_adopt(struct process_machine *machine, int pidfd);
/* Stops looking after it, whether or not it runs. No event follows. */
void process_machine_let_go(struct process_machine *machine);
/* For a machine that never got a process: reports `failure`, and cleans up. */
void process_machine_conclude(struct process_machine *machine);
void process_machine_stop(struct machine *base);
int process_machine_freeze(struct machine *base, bool frozen);
void process_machine_set_rules(struct machine *base, json_t *client_rules);
void process_machine_measure(struct machine *base, bool closely);

void protections_init(struct protections *out, const struct ids *ids,
                      const struct cgroup_home *home);
/* What a sandbox with this network must have turned to the gateway. */
struct capture capture_for(const struct network *network, bool has_network);
