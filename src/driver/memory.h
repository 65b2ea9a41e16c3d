/* A microVM's memory at rest: one flat file, with holes where it is zero. */
#pragma once

#include "driver/vm.h"

/* Opens that of DRIVER_FROM. */
int memory_open(const struct vm *vm, struct error *err);
/* Creates that of a new image, as a copy of `base_fd`, or blank if that is negative. */
int memory_create(const struct vm *vm, int image_fd, int base_fd, struct error *err);
/* Writes over it the pages that the VMM has changed in its private mapping at `address`. */
int memory_add_changes(const struct vm *vm, uintptr_t address, int fd, struct error *err);
