/* The five limits, in the terms that policy, confinement and reports share. */
#pragma once

#include "base/macros.h"

enum limit {
	LIMIT_MEMORY,  /* bytes */
	LIMIT_CPUS,    /* thousandths of a core */
	LIMIT_PIDS,    /* processes and threads */
	LIMIT_DISK,    /* bytes */
	LIMIT_TIMEOUT, /* milliseconds */
	LIMIT_COUNT,
};

#define UNLIMITED UINT64_MAX

struct limits {
	uint64_t of[LIMIT_COUNT];
};
