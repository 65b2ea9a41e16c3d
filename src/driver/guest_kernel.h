/* How a microVM's kernel is started. */
#pragma once

#include "driver/vm.h"

#define GUEST_KERNEL_PATH DRIVER_KERNEL "/" DRIVER_KERNEL_ELF
#define GUEST_INITRD_PATH DRIVER_KERNEL "/" DRIVER_KERNEL_INITRD

/* Its command line, on the heap. */
char *guest_kernel_arguments(const struct vm *vm);
