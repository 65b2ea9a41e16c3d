/* `--name`: a run's kept home, and what `hutch exec`, `allow` and `publish` do to it. */
#pragma once

#include "cli/control.h"
#include "cli/options.h"
#include "cli/run_publish.h"
#include "isolation/isolation.h"

/* A zeroed one stands for a run without a name, and the calls below then do nothing. */
struct run_name {
	struct name_slot slot;
	struct control control;
	struct policy *policy;
	struct egress *egress;
	struct run_publish *publish;
	struct buf setting;
};

/* Sets the policy's `kept_home`, and changes its `name` to the one that this run answers to. */
int run_name_claim(struct run_name *name, struct invocation *invocation, struct error *err);
/* Lets clients in. `setting` has the fields for the variables and the folder of a command. */
void run_name_open(struct run_name *name, struct channel *agent, struct span setting,
                   struct egress *egress, struct run_publish *publish);
/* Before the channel is freed. */
void run_name_close(struct run_name *name);
/* Once the run is over, `hutch allow` is no longer the whole cure for what was blocked. */
void run_name_amend_cures(const struct run_name *name, json_t *blocked);
void run_name_done(struct run_name *name);
