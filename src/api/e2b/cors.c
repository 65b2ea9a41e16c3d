/*
 * A page that was handed a sandbox's token, or a signed URL, may use it from any origin, as with
 * E2B. No browser sends those by itself, so a page without one gains nothing. The API key does not
 * belong in a page, and the routes that take it are closed to all but the dashboard.
 */
#include "api/e2b/cors.h"

#include "api/e2b/caller.h"

static bool is_for_pages(const struct route *route, unsigned planes)
{
	return planes & (ENVD | INTERPRETER) || (route && route->guard);
}

/* A preflight comes without the routing headers, so only its path tells what it is for. */
static bool path_is_for_pages(struct span path)
{
	struct route_cursor cursor = { 0 };
	struct route_match match;

	for (const struct route *route; (route = routes_next(&cursor));)
		if (is_for_pages(route, route->planes) && route_matches(route, path, &match))
			return true;
	return false;
}

bool cors_admit(struct e2b_job *job, enum plane plane)
{
	const struct http_request *request = http_request(job->exchange);
	bool is_preflight = strcmp(request->method, "OPTIONS") == 0;

	if (!http_header(request, "Origin").data ||
	    (job->route && job->route->flags & ROUTE_DASHBOARD &&
	     caller_is_dashboard(job->front, request)))
		return true;
	if (is_preflight ? !path_is_for_pages(request->path) : !is_for_pages(job->route, plane)) {
		job->dialect = DIALECT_REST;
		job_fail(
			job, 403,
			"requests from web pages are refused here; call the API from a server, and "
			"give a page only its sandbox's token");
		return false;
	}
	http_add_header(job->exchange, "Access-Control-Allow-Origin", "*");
	if (!is_preflight) {
		http_add_header(job->exchange, "Access-Control-Expose-Headers", "*");
		return true;
	}
	http_add_header(job->exchange, "Access-Control-Allow-Methods", "*");
	/* The wildcard does not cover that one. */
	http_add_header(job->exchange, "Access-Control-Allow-Headers", "*, Authorization");
	http_add_header(job->exchange, "Access-Control-Max-Age", "7200");
	job_reply(job, 204, NULL);
	return false;
}
