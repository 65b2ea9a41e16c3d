/* A server's machines. Shared by kept.c, which runs their lives, and disk.c, which weighs them. */
#pragma once

#include <sys/resource.h>

#include "isolation/process/machine.h"
#include "isolation/process/warm.h"

struct kept {
	struct isolation base;
	struct ids ids;
	struct cgroup_home home, held;
	struct cgroup cgroup;
	struct keeper *keeper;
	struct warm warm;
	int layers_fd;
	struct rlimit open_files; /* as we were started with */
	bool allows_setid;
	struct list machines;

	struct timer disk_poll;
	uint64_t disk_used;   /* on the whole file system */
	uint64_t disk_growth; /* the sum of every rise in that */
};

struct kept_machine {
	struct process_machine base;
	struct list link;
	struct kept *kept;
	struct keeper_call call; /* to create it, and later to remove it */

	struct keeper_call weighing;
	bool being_weighed, weigh_again;
	uint64_t weight, weighed_at_growth, weighed_ms, weighing_took_ms;
	unsigned disk_offences;
};

/* Polls for as long as there are machines. */
void disk_watch(struct kept *kept, struct kept_machine *machine);
/* Weighs the machine if it could be over its limit, and then has it measured. */
void disk_measure(struct kept_machine *machine, bool closely);
