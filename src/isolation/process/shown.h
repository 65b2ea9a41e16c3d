/* The host paths that a policy shows. */
#pragma once

#include "confine/view.h"
#include "policy/policy.h"

/* Adds one of the policy's mounts at `dest`. A state folder within it is covered. */
int shown_add(struct view *view, const struct policy *policy, const struct policy_mount *mount,
              const char *dest, struct error *err);
