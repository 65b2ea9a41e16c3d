/* The per-process limits that everything in a sandbox starts with. */
#pragma once

#include "base/limits.h"

struct rlimits {
	uint64_t processes;  /* UNLIMITED where a cgroup counts them */
	uint64_t file_bytes; /* UNLIMITED where the file system has a size */
	uint64_t
		open_files; /* the soft limit, which a guest may raise; UNLIMITED leaves it alone */
};

/* Never raises a hard limit. Safe after clone(). */
int rlimits_apply(const struct rlimits *limits);
