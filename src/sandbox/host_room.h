/* Has the host room for another sandbox? */
#pragma once

#include "base/error.h"
#include "base/limits.h"

#define HOST_IS_FULL (-ENOBUFS)

/* What is kept free, in bytes. UNLIMITED stands for the default, which follows the total. */
struct reserves {
	uint64_t memory, disk;
};

/*
 * 0 or HOST_IS_FULL. It reads a few small files of the kernel's. `root_fd` is the folder that holds
 * proc/ and sys/, and `disk_fd` is any on the state folder's file system.
 */
int host_room_check(int root_fd, int disk_fd, const struct reserves *reserves, struct error *err);
/* The same for the disk alone, which is to take `bytes` more, and with -ENOSPC. */
int host_room_check_disk(int disk_fd, uint64_t bytes, const struct reserves *reserves,
                         struct error *err);
