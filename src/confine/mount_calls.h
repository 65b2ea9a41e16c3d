/* The kernel's descriptor-based mount calls. Failures are negative errnos. None of this allocates.
 */
#pragma once

#include "base/linux.h"

#define MOUNT_INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

struct mount_option {
	const char *name, *value; /* a flag has no value */
};

/* A new, detached file system. The options end with one that has no name. */
int mount_create(const char *type, const struct mount_option *options, unsigned attributes);
/* A detached copy. */
int mount_clone(int dir_fd, const char *path, unsigned flags);
/* `mapping_fd` is a user namespace to see it through, or -1. */
int mount_restrict(int fd, unsigned flags, uint64_t attributes, int mapping_fd);
/* An empty name means `dir_fd` itself. */
int mount_attach(int tree_fd, int dir_fd, const char *name);
