/* A run's template that is not stored yet is taken to name an image in a registry. */
#pragma once

#include "policy/policy.h"

/*
 * Does nothing for `host`. The importer reports its progress, and why it failed, on stderr. A
 * stored template may raise the policy's level.
 */
int run_import_if_missing(struct policy *policy, struct error *err);
