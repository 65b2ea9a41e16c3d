/* Mounts over single entries of a host's folder. Paths are the sandbox's, and no link is followed.
 */
#pragma once

#include "base/macros.h"

/* Covers `path` with a read-only copy of `source`, which may be the same. Either may be a link. */
int cover_place(int root_fd, const char *path, const char *source);
/* 1 if something is mounted at `path`, 0 if not, or a negative errno. Gives the type of what is
 * there. */
int cover_check(int root_fd, const char *path, unsigned *type);
/* From outside, for a sandbox that is running. A cover that is in place is left alone. */
int cover_put_back(int pidfd, const char *path, const char *source);
/* Keeps a folder from being renamed or removed. `spot_fd` is an empty folder that nobody needs. */
int cover_pin(int root_fd, const char *folder, int spot_fd);
