/* Is there room: within a tenant's quotas, and on the host? Else -EAGAIN, or HOST_IS_FULL. */
#pragma once

#include "sandbox/host_room.h"
#include "sandbox/tenants.h"

#define DEFAULT_STARTS_MAX 256

/* Until this is called, the host is never full. `starts_max` is for each tenant. */
void admission_configure(const struct reserves *reserves, uint64_t starts_max);

/* May the tenant have one more of something of which it has `in_use`? */
int admit_one_more(const struct fleet *fleet, enum quota quota, uint64_t in_use, struct error *err);
/* Before a create or a fork adds a sandbox to the fleet. -ERANGE if it alone exceeds a quota. */
int admit_create(struct fleet *fleet, const struct limits *limits, struct error *err);
/* While the sandbox is still paused. */
int admit_resume(struct sandbox *sandbox, struct error *err);
/* While it is still running. */
int admit_pause(struct sandbox *sandbox, struct error *err);
/* Before a machine's memory is written to the disk. -ENOSPC. */
int admit_saving(const struct sandbox *sandbox, struct error *err);
/* Before a build runs. It counts as one sandbox, but only for memory and CPUs. */
int admit_build_steps(struct fleet *fleet, const struct limits *limits, struct error *err);
/* Only whether the host is full. */
int admit_on_host(const struct fleet *fleet, struct error *err);
