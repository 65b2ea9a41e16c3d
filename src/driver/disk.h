/* A microVM's disk: ext4 in a sparse file. */
#pragma once

#include "driver/vm.h"

#define DISK_PATH DRIVER_OWN "/" DRIVER_DISK

/* For a boot: makes it if there is none, or else gives it the size that is wanted. */
int disk_prepare(struct vm *vm, struct error *err);
/* For a restore, which needs the very disk that the guest knows. */
int disk_check(const struct vm *vm, struct error *err);
