/* The order in which profiles, files and flags make up a policy. */
#pragma once

#include "policy/policy.h"

#define NO_PROJECT_POLICY "no-project-policy"

/* A flag and its value. */
struct setting {
	const struct policy_field *field; /* NULL for --policy */
	const char *value;
};

struct settings {
	struct setting *items; /* in the order given */
	size_t count;
	bool ignores_project;
	const struct document *config; /* these two may be NULL */
	const char *config_policy;
};

/*
 * Applies profiles, the project's file if it is trusted, --config, policy files and flags, so that
 * the later win, and finishes the policy. An untrusted project's file then narrows the result.
 */
int sources_apply(struct policy *policy, const struct settings *settings, struct error *err);
