/* What the areas of the API share. */
#pragma once

#include "api/e2b/route.h"

job_handler e2b_create;

/* What create and connect answer with. */
json_t *e2b_describe_access(const struct e2b_front *front, const struct sandbox *sandbox);
/* One item of a list of sandboxes. */
json_t *e2b_describe_listed(const struct sandbox *sandbox);
json_t *e2b_describe_in_detail(const struct e2b_front *front, const struct sandbox *sandbox);
/* Rounded up. E2B's fields are whole numbers, and have no word for "no limit" but 0. */
json_int_t e2b_limit_in(const struct sandbox *sandbox, enum limit limit, uint64_t unit);

/* The job's waiter, set to answer 204, or with the error. */
struct sandbox_waiter *e2b_reply_when_done(struct e2b_job *job);
/* The same, once a change to the sandbox is in the store. */
void e2b_reply_when_saved(struct e2b_job *job, struct sandbox *sandbox);
/* If the decoded `name` is a snapshot of the caller's, answers the job and returns true. */
bool e2b_delete_snapshot(struct e2b_job *job, const char *name);

/* Makes a sandbox's rules from `network` and `allow_internet_access`, either of which may be NULL.
 */
int e2b_read_network(json_t *network, json_t *internet_access, json_t **out, struct error *err);
/* The reverse, added to `object`. */
void e2b_describe_network(const struct sandbox *sandbox, json_t *object);
