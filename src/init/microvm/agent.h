/* Starts a microVM's agent behind the walls that it has at the `process` level. */
#pragma once

#include "init/microvm/steps.h"

/* What the guests read as the kernel's boot_id, which cannot itself be changed. */
#define AGENT_BOOT_ID "/stage/boot_id"

/* A step, which ends once the agent runs. */
int agent_start(struct span fields, struct error *err);
/* A step, for while they are frozen. */
int agent_kill_others(struct span fields, struct error *err);
/* For a child: enters the agent's mounts and root, with the agent's ids for what it creates. */
int agent_join_files(void);
