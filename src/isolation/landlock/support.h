/* Whether this host can have the `landlock` level, and what that leaves open here. */
#pragma once

#include "base/error.h"

#define UNENFORCED_MAX 8

struct landlock_support {
	int abi; /* the version of Landlock in use; 0 where there is none */
	/* What the `process` level keeps and this one cannot, in words. NULL-terminated. */
	const char *unenforced[UNENFORCED_MAX + 1];
};

/* Starts nothing. If the level is not available, says why, with the cure; `out` is filled anyway.
 */
int landlock_probe(struct landlock_support *out, struct error *err);
