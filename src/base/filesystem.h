/* The file system that a descriptor is on: its kind, and how it fills. */
#pragma once

#include "base/macros.h"

/* One that others may change unseen: NFS, SMB, FUSE and the like. */
bool filesystem_is_remote(int fd);
/* /proc or /sys, whose files are made up as they are read. */
bool filesystem_is_virtual(int fd);

/* Nothing on a file system can have grown by more than `total` has. A zeroed one is ready. */
struct growth {
	uint64_t used;  /* on the whole file system, when last looked at */
	uint64_t total; /* the sum of every rise in that */
};

void filesystem_note_growth(int fd, struct growth *growth);
