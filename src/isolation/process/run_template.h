/* A stored template as a run's root: writable up to --disk, and thrown away.
 */
#pragma once

#include "confine/spawn.h"
#include "isolation/process/furnished.h"
#include "isolation/process/layer_gauge.h"

struct run_template {
	struct template_store store;
	struct template_handle handle;
	/* For the changes, where they cannot be in memory; else zeroed. */
	struct layer_draft on_disk;
	struct layer_gauge gauge;
	struct furnished furnished;
};

/* Opens the policy's template, and gives the ids that it is stored in. */
int run_template_open(struct run_template *template, const struct policy *policy, struct ids *ids,
                      struct error *err);
/* Next. `guest` is who the caller will be inside. */
int run_template_furnish(struct run_template *template, const struct policy *policy,
                         const struct ids *ids, const struct egress *egress, struct account *guest,
                         struct error *err);
/* Accepts a zeroed one. */
void run_template_done(struct run_template *template);

/* Begins a view, whose `root_bytes` are set. /proc and /dev/pts are left to the caller. */
int run_template_add(const struct run_template *template, const struct policy *policy,
                     struct view *view, struct error *err);
/* Changes a plan that was made for `host`. */
void run_template_amend_plan(const struct run_template *template, const struct ids *ids,
                             struct plan *plan);
