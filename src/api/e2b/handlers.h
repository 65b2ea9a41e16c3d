/* What the areas of the API share. */
#pragma once

#include "api/e2b/route.h"

job_handler e2b_create;

/* What create and connect answer with. */
json_t *e2b_describe_access(const struct e2b_front *front, const struct sandbox *sandbox);
/* One item of a list of sandboxes. */
json_t *e2b_describe_listed(const struct sandbox *sandbox);
/* If the decoded `name` is a snapshot of the caller's, answers the job and returns true. */
bool e2b_delete_snapshot(struct e2b_job *job, const char *name);
/* The `timeout` field, which is in seconds. Leaves `out_ms` alone if it is absent. */
int e2b_read_timeout(json_t *body, uint64_t *out_ms, struct error *err);

/* Makes a sandbox's rules from `network` and `allow_internet_access`, either of which may be NULL.
 */
int e2b_read_network(json_t *network, json_t *internet_access, json_t **out, struct error *err);
/* The reverse, added to `object`. */
void e2b_describe_network(const struct sandbox *sandbox, json_t *object);

#define E2B_DEFAULT_TIMEOUT_MS 300000
