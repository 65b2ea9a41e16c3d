/* The fields that profiles are made of, though any policy may have them. */
#pragma once

#include "policy/policy.h"

/* Setters, for the table of fields. */
int profile_set(struct policy *policy, int variant, const char *value, struct error *err);
int profile_set_file(struct policy *policy, int variant, const char *value, struct error *err);
int profile_set_file_object(struct policy *policy, int variant, json_t *object, struct error *err);
/* Before a secret is declared: one that anything requires is no longer optional. */
void profile_note_secret(struct policy *policy, struct span name, bool optional);

/* Drops the optional secrets that have no value, and what hangs on them; names a kept home. */
void profile_finish(struct policy *policy);
/* Were there secrets to choose from, and the sandbox gets none? */
bool profile_lacks_secret(const struct policy *policy);
