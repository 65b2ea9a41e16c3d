/* Policy files: a JSON object whose keys are the flags' names. */
#pragma once

#include "policy/document.h"
#include "policy/policy.h"

/* What one flag would give: a text or, where the field takes one, an object. */
struct policy_entry {
	const struct policy_field *field;
	const char *text;
	json_t *object;
};

typedef int policy_visitor(struct policy *policy, const struct policy_entry *entry, void *context,
                           struct error *err);

/* Profiles come first, and the rest in order. Any error is given its file, line and key. */
int policy_visit_document(struct policy *policy, const struct document *document,
                          policy_visitor *visit, void *context, struct error *err);
int policy_apply_document(struct policy *policy, const struct document *document,
                          struct error *err);
