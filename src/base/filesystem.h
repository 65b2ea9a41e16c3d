/* What kind of file system a descriptor is on. */
#pragma once

#include "base/macros.h"

/* One that others may change unseen: NFS, SMB, FUSE and the like. */
bool filesystem_is_remote(int fd);
/* /proc or /sys, whose files are made up as they are read. */
bool filesystem_is_virtual(int fd);
