/* Which server a subcommand is for: those of the state folder, or one that is named by its URL. */
#pragma once

#include "cli/options.h"

#define SERVER_HELP "A server elsewhere, whose key is in $E2B_API_KEY; by default $E2B_API_URL"

/* The URL, or NULL for the state folder's. `named` is the value of --server, or NULL. */
const char *whither_find(const struct invocation *invocation, const char *named);
/* The same for `hutch key`, which also works on a folder whose server has stopped. */
const char *whither_find_keys(const struct invocation *invocation, const char *named);
bool url_is_loopback(const char *url);
bool is_first_key_here(const struct invocation *invocation, const char *key);
