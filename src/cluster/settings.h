/* The file that --kubernetes names. docs/kubernetes.md describes its fields. */
#pragma once

#include "base/json.h"
#include "base/limits.h"

#define START_TIMEOUT_MAX_S 600

/* Checks it, and fills in the defaults. Each of its "templates" gains its "name". */
int settings_read(const char *path, json_t **out, struct error *err);
int settings_check(json_t *settings, struct error *err);
/* What a client's name means, as a new reference; or NULL. */
json_t *settings_find_template(json_t *settings, const char *name);
/* The template's "cpus" or "memory", or 0. */
uint64_t settings_limit(json_t *template, enum limit limit);
bool settings_flag(const json_t *object, const char *key);
/* Fails if the gateway would take this address of the cluster's, which may be NULL, for public. */
int settings_check_inner(json_t *settings, const char *what, const char *address,
                         struct error *err);
