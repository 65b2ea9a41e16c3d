/* Files at paths that a guest may have laid traps in. */
#pragma once

#include <sys/stat.h>

#include "channel/channel.h"

/*
 * Opens a regular file, without waiting on a FIFO. Through /proc a link could lead to the agent's
 * own memory, so nothing there is opened for writing. -EINVAL for anything else but a folder.
 */
int files_open_regular(int dir_fd, const char *path, int flags, struct stat *st);
/* Sends DATA until the stream is congested (1), or the file ends (0), or fails. */
int files_pump(int fd, struct stream *stream);
