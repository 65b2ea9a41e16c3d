/* Reading files whose names a guest chose. */
#pragma once

#include "base/buf.h"

/* Follows links, but opens only a regular file: opening a FIFO or a device is itself an act. */
int regular_open(int folder_fd, const char *path);
int regular_read(int folder_fd, const char *path, struct buf *out, size_t most);
/* Follows no link at the end. */
bool entry_exists(const char *folder, const char *name);
