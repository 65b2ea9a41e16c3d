/* A user as an image names one: NAME or NUMBER, and perhaps :GROUP, which is either too. */
#pragma once

#include "base/accounts.h"
#include "base/error.h"
#include "confine/creds.h"

#define USER_DATABASE_MAX (4 * MIB)

struct image_user {
	struct account account; /* its name is empty for a number that has none */
	size_t group_count;
	gid_t groups[CREDS_GROUPS_MAX]; /* its own comes first */
};

/*
 * `passwd` and `group` are the texts of those files. Numbers and "root" need no entry there.
 * -ESRCH for any other name without one.
 */
int image_user_resolve(const char *spec, struct span passwd, struct span group,
                       struct image_user *out, struct error *err);
