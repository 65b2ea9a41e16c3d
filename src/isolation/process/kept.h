/* A server's machines. kept.c opens the level, kept_machine.c runs their lives, and disk.c weighs
 * them. */
#pragma once

#include <sys/resource.h>

#include "base/filesystem.h"
#include "isolation/piloted/level.h"
#include "isolation/process/elders.h"
#include "isolation/process/machine.h"
#include "isolation/process/stillness.h"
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
	bool is_warmed;
	struct creds kernel_creds;
	size_t machine_count;
	bool is_left; /* its keeper has a machine for the next server */
	struct timer idle_check;
	uint64_t idle_since_ms;
};

/* One of those at which a sandbox has a kernel of its own. */
struct kept_level {
	struct host_runner runner;
	struct error lack; /* why that is zeroed, if it is */
	struct protections protections;
};

struct kept {
	struct isolation base;
	const struct policy *policy;
	enum purpose purpose;
	struct ids ids;
	const struct cgroup_home *home; /* all of a process's levels share it */
	struct cgroup_home held;
	struct cgroup cgroup;
	struct kept_level levels[LEVEL_MICROVM - LEVEL_GVISOR + 1];
	struct kept_template *host; /* NULL for a build */
	struct list templates;      /* the stored ones */
	unsigned keepers_started;
	char *folder, *volumes_folder;
	struct keeper_legacy legacy; /* its folder is -1 unless machines outlive us */
	struct elders elders;
	struct timer second_sweep;
	int layers_fd;
	struct rlimit open_files; /* as we were started with */
	bool allows_setid;
	struct list machines;

	struct timer disk_poll;
	struct growth growth;
};

struct kept_machine {
	struct process_machine base;
	struct list link;
	struct kept *kept;
	struct kept_template *template;
	struct keeper_call call; /* to create it */
	struct buf creation;     /* those of its fields that a second try has too */
	enum files_origin origin;
	struct elder *elder; /* whose it is, if it was adopted */
	struct stillness stillness;
	bool is_stilled, is_over, is_left;
	unsigned vacancy_looks;
	struct timer removal;

	struct keeper_call weighing;
	bool being_weighed, weigh_again;
	uint64_t weight, weighed_ms, weighing_took_ms;
	uint64_t asked_at_growth, weighed_at_growth, blamed_at_growth;
	unsigned disk_offences, volume_offences, weighing_failures;

	const struct kept_level *level; /* NULL at the `process` level, which needs none of these */
	struct fitting fitting;
	struct buf aliases; /* from its image, until it has a table for them */
	struct files_job job;
	bool has_job, is_untidy, is_counted;
	bool has_image; /* it has not run since it was saved */
};

static inline struct kept_level *kept_level(struct kept *kept, enum level level)
{
	return level_has_own_kernel(level) ? &kept->levels[level - LEVEL_GVISOR] : NULL;
}

extern const struct isolation_ops kept_ops;
void kept_close(struct isolation *isolation);
/* For one that is over. It is freed, unless work on its files has yet to end. */
void kept_machine_settle(struct kept_machine *machine);

/* In kept_piloted.c. The first follows the description of the `process` level. */
void kept_find_levels(struct kept *kept);
int kept_offer(struct isolation *isolation, enum level level, const struct protections **out,
               struct error *err);
/* If not, the machine is given the reason. */
bool kept_can_restore(struct kept_machine *machine, int files_fd);
void kept_describe_boot(struct kept_machine *machine, const struct rlimits *rlimits, bool restores);
/* Its images get the key of the host as it was at its start, even from a later server. */
void kept_record_key(const struct kept_machine *machine, int files_fd);
void kept_recall_key(struct kept_machine *machine);
/* Replaces what only the guest knows, by its last account, and asks for the next. */
void kept_gauge_guest(struct kept_machine *machine, struct gauges *gauges);
void kept_save(struct machine *base);
/* Removes what its driver has left, and then settles it. */
void kept_tidy(struct kept_machine *machine);

int kept_give_to_keeper(const struct kept *kept, int fd);
/* Returns the descriptor of the machine's folder, which is made if its files are to be new. */
int kept_open_files(const struct kept_template *template, const struct machine_spec *spec,
                    struct error *err);
void kept_tend_files(struct isolation *isolation, struct files_job *job);
/* For a request that a process of the keeper's answers. Takes over `fds`. Only the job's `id` and
 * `done` count. */
void kept_start_errand(struct kept *kept, enum keeper_request request, struct span fields,
                       struct fds fds, struct files_job *job);
void kept_prune(struct isolation *isolation, bool (*is_wanted)(void *owner, const char *id),
                void *owner);

int kept_template_open_host(struct kept *kept, struct error *err);
/* Finds it running, or takes over the handle and starts it. kept_template_hold() is due. */
int kept_template_open(struct kept *kept, struct template_handle *handle,
                       struct kept_template **out, struct error *err);
/* Starts its warm process, if it has one. Only a sandbox that shares our kernel may cause that. */
int kept_template_warm(struct kept_template *template, struct error *err);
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
/* For a machine that does not start empty. */
void disk_weigh(struct kept_machine *machine);
/* Ends its guests, and gives up on it if `offences` has risen too often. */
void disk_punish(struct kept_machine *machine, unsigned *offences);
/* Weighs the machine if it could be over its limit, and then has it measured. */
void disk_measure(struct kept_machine *machine, bool closely);
