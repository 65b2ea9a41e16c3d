/*
 * A guest is never told a name's real address, but an alias from 198.18.0.0/15. So a connection
 * says which name it is for, and editing /etc/hosts inside moves nothing.
 */
#pragma once

#include "policy/address.h"

/* A zeroed one is empty. It remembers the last 4,096 names. */
struct aliases {
	struct alias_table *table;
	bool is_shared;
};

/* For an empty one: uses a file of GATEWAY_ALIASES_BYTES, in which a later gateway finds them. */
void aliases_keep_in(struct aliases *aliases, int fd);
uint32_t aliases_issue(struct aliases *aliases, const struct hostname *name);
bool ip_is_alias(const struct ip *ip);
/* False for one that was never issued, or is forgotten. */
bool aliases_find(const struct aliases *aliases, const struct ip *ip, struct hostname *out);
void aliases_done(struct aliases *aliases);
