/* The current folder's own policy file, and the user's record of having trusted it. */
#pragma once

#include "policy/file.h"

#define PROJECT_POLICY ".hutch.json"

struct project_policy {
	bool exists, trusted;
	struct buf text; /* read once, so what is judged is what is applied */
	struct document document;
};

/* Afterwards, even on failure, project_policy_done() is due. */
int project_policy_read(struct project_policy *out, const struct policy_context *context,
                        struct error *err);
void project_policy_done(struct project_policy *project);
#define AUTO_PROJECT_POLICY CLEANUP(project_policy_done)

/* Applies an untrusted one to a finished policy, and says what it did not apply. */
int project_policy_narrow(const struct project_policy *project, struct policy *policy,
                          struct error *err);

int project_policy_trust(const struct project_policy *project, const struct policy_context *context,
                         struct error *err);
/* Returns whether there was trust to take back. */
int project_policy_untrust(const struct policy_context *context, struct error *err);
