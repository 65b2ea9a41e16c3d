/* A server's machines. kept.c runs their lives, and disk.c weighs them. */
#pragma once

#include <sys/resource.h>

#include "isolation/process/machine.h"
#include "isolation/process/warm.h"

#define IDLE_TEMPLATES_MAX 16

/* A template that is in use. */
struct kept_template {
	struct list link;
	struct kept *kept;
	struct template_handle handle; /* its lock keeps the layers; both are zeroed for `host` */
	struct furnished furnished;
	struct keeper *keeper;
	struct warm warm;
	struct creds kernel_creds;
	size_t machine_count;
	struct timer idle_check;
	uint64_t idle_since_ms;
};

struct kept {
	struct isolation base;
	const struct policy *policy;
	enum purpose purpose;
	struct ids ids;
	struct cgroup_home home, held;
	struct cgroup cgroup;
	struct kept_template *host; /* NULL for a build */
	struct list templates;      /* the stored ones */
	unsigned keepers_started;
	char *folder;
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
	struct kept_template *template;
	struct keeper_call call; /* to create it, and later to remove it */

	struct keeper_call weighing;
	bool being_weighed, weigh_again;
	uint64_t weight, weighed_at_growth, weighed_ms, weighing_took_ms;
	unsigned disk_offences;
};

int kept_template_open_host(struct kept *kept, struct error *err);
/* Finds it running, or takes over the handle and starts it. kept_template_hold() is due. */
int kept_template_open(struct kept *kept, struct template_handle *handle,
                       struct kept_template **out, struct error *err);
/*
 * The keeper that weighs and removes its sandboxes' files. That is the host's, as a stored
 * template's warm process could stop the janitor beside it. A build has no warm process.
 */
struct keeper *kept_template_janitor(const struct kept_template *template);
/* One that nothing holds is ended after a while, or as soon as its name means another. */
void kept_template_hold(struct kept_template *template);
void kept_template_release(struct kept_template *template);
/* Accepts NULL. */
void kept_template_free(struct kept_template *template);

/* Polls for as long as there are machines. */
void disk_watch(struct kept *kept, struct kept_machine *machine);
/* Weighs the machine if it could be over its limit, and then has it measured. */
void disk_measure(struct kept_machine *machine, bool closely);
