/* The checks of `hutch doctor`, and what they find. */
#pragma once

#include "cli/options.h"

enum check_status {
	CHECK_AVAILABLE,
	CHECK_LIMITED,
	CHECK_UNAVAILABLE,
	CHECK_NOT_NEEDED,
};

/* Without these two, the `process` level cannot start. */
#define CHECK_NAMESPACES "namespaces"
#define CHECK_PROC "proc"

struct check {
	const char *name;
	enum check_status status;
	char *detail, *cure;    /* the cure may be NULL */
	struct strv unenforced; /* what a weaker level leaves open */
};

struct checks {
	struct check *items;
	size_t count;
};

void checks_add(struct checks *checks, const char *name, enum check_status status, const char *cure,
                const char *format, ...) PRINTF(5);
const struct check *checks_find(const struct checks *checks, const char *name);
void checks_done(struct checks *checks);
#define AUTO_CHECKS CLEANUP(checks_done)

/* Single mechanisms, tried one by one. */
void doctor_check_host(const struct invocation *invocation, struct checks *protections);
/* What takes a whole sandbox to try. It follows the above, and builds on what that found. */
void doctor_check_runs(const struct invocation *invocation, struct checks *levels,
                       struct checks *protections);
