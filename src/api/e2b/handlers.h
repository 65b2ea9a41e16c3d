/* What the routes in router.c lead to. */
#pragma once

#include "api/e2b/job.h"

/* The control plane */
job_handler e2b_create, e2b_connect, e2b_get, e2b_list, e2b_kill, e2b_set_timeout,
	e2b_update_network;
job_handler e2b_create_secret, e2b_list_secrets, e2b_get_secret, e2b_update_secret,
	e2b_delete_secret;
/* envd */
job_handler e2b_start_process, e2b_signal_process, e2b_list_processes, e2b_download, e2b_upload;
/* The code interpreter */
job_handler e2b_execute;

/* What create and connect answer with. */
json_t *e2b_describe_access(const struct e2b_front *front, const struct sandbox *sandbox);
/* The `timeout` field, which is in seconds. Leaves `out_ms` alone if it is absent. */
int e2b_read_timeout(json_t *body, uint64_t *out_ms, struct error *err);

/* Makes a sandbox's rules from `network` and `allow_internet_access`, either of which may be NULL.
 */
int e2b_read_network(json_t *network, json_t *internet_access, json_t **out, struct error *err);
/* The reverse, added to `object`. */
void e2b_describe_network(const struct e2b_front *front, const struct sandbox *sandbox,
                          json_t *object);

#define E2B_DEFAULT_TIMEOUT_MS 300000
