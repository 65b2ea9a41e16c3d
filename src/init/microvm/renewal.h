/* What must be new in a microVM each time that it starts or is restored. These are steps. */
#pragma once

#include "init/microvm/steps.h"

/* The clock, and the kernel's randomness. */
int renew_moment(struct span fields, struct error *err);
/* Unless it is a machine that goes on as itself. */
int renew_boot_id(struct span fields, struct error *err);
/* Mounts and unmounts volumes to match the order, and gives a copy new ids in its files. */
int renew_files(struct span fields, struct error *err);
