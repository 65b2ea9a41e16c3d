/* A microVM's initrd is put together at each boot, so that it holds today's hutch-init. */
#pragma once

#include "base/error.h"
#include "base/kernel_folder.h"

/* Under QEMU the link is the only virtio-serial port. Firecracker's is a vsock. */
/* The guest connects to this port of the host, and again whenever it has lost the connection. */
#define GUEST_LINK_VSOCK_PORT 1024

/* Returns a file in memory. `kernel` is the folder, and `init` the program. */
int initrd_assemble(const char *kernel, const char *init, struct error *err);
