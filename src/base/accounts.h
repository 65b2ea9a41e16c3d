/* /etc/passwd and /etc/group, read directly: static programs cannot load NSS modules. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/span.h"

struct account {
	char name[64], home[PATH_MAX];
	uid_t uid;
	gid_t gid;
};

/* Parses one line of passwd. False unless the ids are plain numbers that the kernel accepts. */
bool account_parse(struct span line, struct account *out);
/* -ENOENT if there is none. */
int account_find(const char *name, struct account *out);
int account_find_id(uid_t uid, struct account *out);
/* The account's own group, then those that list it. Returns how many, at most `most`. */
size_t account_groups(const struct account *account, gid_t *out, size_t most);
