/* The per-process limits that everything in a sandbox starts with. */
#pragma once

#include "base/limits.h"

struct rlimits {
	uint64_t processes;  /* UNLIMITED where a cgroup counts them */
	uint64_t file_bytes; /* UNLIMITED where the file system has a size */
	/* The soft limit, and how far a guest may raise it. UNLIMITED leaves either alone. */
	uint64_t open_files, open_files_max;
};

#define RLIMITS_NONE ((struct rlimits){ UNLIMITED, UNLIMITED, UNLIMITED, UNLIMITED })

/* Never raises a hard limit. Safe after clone(). */
int rlimits_apply(const struct rlimits *limits);
