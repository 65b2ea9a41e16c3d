/* Where a path of the host appears in the sandbox, which may be in several places or in none. */
#pragma once

#include "policy/policy.h"

/* The real path of what a mount shows. */
static inline const char *mount_source(const struct policy_mount *mount)
{
	return mount->real_source ?: mount->source;
}

/* For a real path. With `writable`, only the places from which a change reaches the host. */
void shown_places(const struct policy *policy, const char *path, bool writable, struct strv *out);
bool shown_anywhere(const struct policy *policy, const char *path, bool writable);
