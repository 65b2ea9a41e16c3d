/* What leads to a handler. Each area of the API has a table, which ends with a zeroed row. */
#pragma once

#include "api/e2b/job.h"

enum plane {
	CONTROL = 1, /* whatever names no sandbox in its Host or its routing headers */
	ENVD = 2,
	INTERPRETER = 4,
};

enum route_flag {
	ROUTE_OPEN = 1 << 0,          /* it needs no key and no token */
	ROUTE_TRAFFIC_TOKEN = 1 << 1, /* the sandbox's traffic token will do for its access token */
	ROUTE_IDEMPOTENT = 1 << 2, /* it takes an Idempotency-Key, and answers with job_reply() */
	ROUTE_BEARER = 1 << 3,     /* the API key may come as a bearer token */
	ROUTE_DASHBOARD = 1 << 4,  /* the dashboard's page may ask for it, with its login */
};

/*
 * Checks a credential of the route's own, before any of the body is read. It returns false once it
 * has ended the job with a refusal.
 *
 * In the control plane it stands in for the API key, `sandbox` is NULL, and it must set the job's
 * `fleet`, or call job_aim_at(). In the other planes it is asked only if the access token is not
 * there, and is given the sandbox that was named. A sandbox that the job is aimed at is woken if
 * need be, and handed to the handler.
 */
typedef bool route_guard(struct e2b_job *job, struct sandbox *sandbox);

struct route {
	unsigned planes;
	/* A part "*" is a sandbox's id. A part "?" is any other, and goes to the job's `parts`. */
	const char *method, *pattern;
	job_handler *handle;
	enum dialect dialect;
	size_t json_max; /* 0 if the body is not JSON, and so the handler's own business */
	unsigned flags;
	route_guard *guard; /* may be NULL */
};

struct route_area {
	const struct route *routes;
	enum news news;             /* what its routes wait for, unless they name a sandbox */
	const char *not_in_cluster; /* what it is about, if the level `kubernetes` lacks that */
};
const struct route_area *route_area(const struct route *route);

/* Every route in turn; start with a zeroed cursor. NULL after the last. */
struct route_cursor {
	size_t area, row;
};
const struct route *routes_next(struct route_cursor *cursor);

/* What a path's "*" and "?" parts were, still escaped. */
struct route_match {
	struct span id, parts[JOB_PARTS_MAX];
};
bool route_matches(const struct route *route, struct span path, struct route_match *out);
/* Of the routes that match, the one with the fewest parts that are not literal. May be NULL. */
const struct route *routes_find(enum plane plane, const char *method, struct span path,
                                struct route_match *out);
/* Adds the methods that the path has in those planes, as an Allow header lists them. */
void routes_list_methods(unsigned planes, struct span path, struct buf *out);
