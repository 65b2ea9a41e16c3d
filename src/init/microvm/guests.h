/* The cgroup that holds a microVM's agent and all that it starts. See steps.h. */
#pragma once

#include "init/microvm/steps.h"
#include "link/orders.h"

/* Creates it, with the order's limits. Afterwards, even on failure, cgroup_door_done() is due. */
int guests_make_room(struct span fields, struct cgroup_door *door, struct error *err);
void guests_measure(struct measures *out);

/* A step, which ends once nothing in it runs. */
int guests_freeze(struct span fields, struct error *err);
int guests_thaw(struct span fields, struct error *err);
int guests_kill_all_but(pid_t spared, struct error *err);
