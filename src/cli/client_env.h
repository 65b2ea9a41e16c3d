/* The variables that point E2B's SDKs at a server, and nowhere else. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* Set to anything, it makes the SDKs skip the API altogether. */
#define E2B_DEBUG_VARIABLE "E2B_DEBUG"

/*
 * `whereabouts` is the API's URL, a space, and the domain of the server's sandboxes. `current` is
 * the environment that the variables will be added to.
 */
void client_env_build(const char *whereabouts, const char *api_key, const struct strv *current,
                      struct strv *out);
/* The same, on stdout: for a shell to evaluate, or as JSON. */
int client_env_print(const char *whereabouts, const char *api_key, const struct strv *current,
                     bool as_json, struct error *err);
