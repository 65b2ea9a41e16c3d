/* Is there room: within a tenant's quotas, and on the host? */
#pragma once

#include "sandbox/tenants.h"

/* What these give when the host is full. A quota that is used up gives -EAGAIN. */
#define HOST_IS_FULL (-ENOBUFS)

/* May the tenant have one more of something of which it has `in_use`? */
int admit_one_more(const struct fleet *fleet, enum quota quota, uint64_t in_use, struct error *err);
/* Before a create or a fork adds a sandbox with these limits to the fleet. */
int admit_create(struct fleet *fleet, const struct limits *limits, struct error *err);
/* While the sandbox is still paused. */
int admit_resume(struct sandbox *sandbox, struct error *err);
/* While it is still running. */
int admit_pause(struct sandbox *sandbox, struct error *err);
