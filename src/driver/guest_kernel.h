/* How a microVM's kernel is started. */
#pragma once

#include "driver/vm.h"
#include "link/initrd.h"

#define GUEST_KERNEL_PATH DRIVER_KERNEL "/" GUEST_KERNEL_IMAGE

/* Its command line, on the heap. */
char *guest_kernel_arguments(const struct vm *vm);
/* Returns a file in memory. */
int guest_kernel_make_initrd(struct error *err);
