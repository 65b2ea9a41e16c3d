/* What the driver and libhutch-ram.so, inside QEMU, agree on. */
#pragma once

#define RAM_LIBRARY "libhutch-ram.so"

/* An empty file, which QEMU takes for the guest's RAM. The real address is written at its start. */
#define RAM_DECOY_FD 3
/* The image's memory, read-only; for a boot, an empty file. */
#define RAM_IMAGE_FD 4
