/* Who a process is and what it may do. Every route into a sandbox ends in creds_drop(). */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

#define CREDS_GROUPS_MAX 32

struct creds {
	uid_t uid;
	gid_t gid;
	bool set_groups; /* not possible in a namespace that has one id */
	size_t group_count;
	gid_t groups[CREDS_GROUPS_MAX];
	uint64_t bounding, held; /* capabilities, as bits */
	bool no_new_privs;
};

/* No capability, and no way to gain one. */
struct creds creds_powerless(uid_t uid, gid_t gid, bool set_groups);
/*
 * The same, but that it may change any file whose owner the sandbox knows, as root would. It still
 * cannot become another user, or give a file to one.
 */
struct creds creds_sole_owner(uid_t uid, gid_t gid, bool set_groups);
/*
 * For sandboxes in which root and setuid programs are real. Only root holds capabilities. Where
 * setuid bits may not be set, neither may a file's capabilities, which are as good.
 */
struct creds creds_multiuser(uid_t uid, gid_t gid, bool allows_setid);
/* Root with every capability, for the keeper, which builds sandboxes. */
struct creds creds_builder(bool set_groups);

/* Uses plain system calls only, so it is safe after clone(). */
int creds_drop(const struct creds *creds);
