/* Finding profiles by name: the user's own first, then those that come with hutch. */
#pragma once

#include "policy/policy.h"

#define POLICY_FILE_MAX MIB

/* Reads a policy file, which may be a pipe, and applies it. */
int policy_file_apply(struct policy *policy, const char *path, struct error *err);
/* For policy_context. A profile that names itself gets the next one of that name. */
int profiles_apply(struct policy *policy, const char *name, struct error *err);
/* Into a zeroed document. Afterwards, even on failure, document_done() is due. */
int policy_file_read(struct document *out, const char *path, struct error *err);
