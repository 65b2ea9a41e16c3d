/* About the server itself, and logging in to its dashboard. */
#include "api/e2b/caller.h"
#include "api/e2b/route.h"
#include "base/alloc.h"
#include "isolation/report.h"

static void describe(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct tenant *tenant = fleet_tenant(job->fleet);

	job_reply(job, 200,
	          json_pack("{s:s, s:s, s:s, s:b, s:o}", "version", HUTCH_VERSION, "domain",
	                    job->front->domain, "tenant", tenant->name, "offersHostTemplate",
	                    tenant->offers_host_template && !fleet_is_in_cluster(job->fleet),
	                    "protections",
	                    protections_to_json(fleet_protections(job->fleet),
	                                        fleet_ceiling(job->fleet))));
}

static void log_in(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	uint64_t ends_ms = clock_unix_ms() + LOGIN_LASTS_MS;
	AUTO_FREE char *token = caller_make_login(job->front, &job->key_id, ends_ms);

	http_add_header(job->exchange, "Cache-Control", "no-store");
	/* Or a login could renew itself for ever. */
	if (!http_header(http_request(job->exchange), "X-API-Key").data)
		job_fail(job, 401, "to log in, send an API key as X-API-Key");
	else
		job_reply(job, 201,
		          json_pack("{s:s, s:s}", "token", token, "expiresAt",
		                    clock_format(ends_ms).text));
}

const struct route own_server_routes[] = {
	{ CONTROL, "GET", "/hutch/v1/server", describe, .flags = ROUTE_BEARER | ROUTE_DASHBOARD },
	{ CONTROL, "POST", "/hutch/v1/login", log_in, .flags = ROUTE_DASHBOARD },
	{ 0 },
};
