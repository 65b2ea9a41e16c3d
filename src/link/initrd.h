/*
 * A prepared guest kernel is a folder. The initrd is put together from it at each boot, so that it
 * always holds today's hutch-init.
 */
#pragma once

#include "base/error.h"

#define GUEST_KERNEL_FORMAT 1
#define GUEST_KERNEL_IMAGE "vmlinux"   /* an ELF file, entered by PVH */
#define GUEST_KERNEL_MODULES "modules" /* to be loaded in the order of their names */
/* The lines "format N", "release TEXT" and "digest SHA256". Any change to the rest changes it. */
#define GUEST_KERNEL_ABOUT "about"

/* Under QEMU the link is the virtio-serial port of this number. Firecracker's is a vsock. */
#define GUEST_LINK_SERIAL_PORT 1
/* The guest connects to this port of the host, and again whenever it has lost the connection. */
#define GUEST_LINK_VSOCK_PORT 1024

/* Returns a file in memory. `kernel` is the folder, and `init` the program. */
int initrd_assemble(const char *kernel, const char *init, struct error *err);
