/* Applying a file that nobody has vouched for, so that it can only take access away. */
#pragma once

#include "policy/file.h"

/* Both hold keys of the file. */
struct narrowing {
	struct strv withheld;  /* would have granted something */
	struct strv overruled; /* took away what the operator had asked for */
};

/* For a finished policy. A rule that would narrow it, but cannot be applied, is an error. */
int policy_narrow(struct policy *policy, const struct document *document, struct narrowing *out,
                  struct error *err);
void narrowing_done(struct narrowing *narrowing);
