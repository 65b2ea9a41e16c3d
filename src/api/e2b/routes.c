/* The list of all areas of the API, and finding a route among them. */
#include "api/e2b/route.h"

extern const struct route e2b_process_routes[];
extern const struct route e2b_file_routes[];
extern const struct route e2b_filesystem_routes[];
extern const struct route e2b_volume_routes[];
extern const struct route e2b_volume_content_routes[];
extern const struct route e2b_interpreter_routes[];
extern const struct route e2b_list_routes[];
extern const struct route e2b_team_routes[];
extern const struct route e2b_sandbox_routes[];
extern const struct route e2b_copy_routes[];
extern const struct route e2b_history_routes[];
extern const struct route e2b_network_routes[];
extern const struct route e2b_secret_routes[];
extern const struct route e2b_template_routes[];
extern const struct route e2b_build_routes[];
extern const struct route e2b_template_file_routes[];
extern const struct route own_overview_routes[];
extern const struct route own_server_routes[];
extern const struct route own_key_routes[];
extern const struct route own_metric_routes[];
extern const struct route own_mcp_routes[];

#define STORED_TEMPLATES "stored templates or builds; its settings name an image for each template"

static void report_health(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	job_reply(job, 204, NULL);
}

static const struct route health_routes[] = {
	{ ENVD | INTERPRETER, "GET", "/health", report_health, DIALECT_REST, 0, ROUTE_OPEN },
	{ 0 },
};

/* clang-format off */
static const struct route_area areas[] = {
	{ e2b_process_routes },
	{ e2b_file_routes },
	{ e2b_filesystem_routes },
	{ e2b_volume_routes, .not_in_cluster = "volumes" },
	{ e2b_volume_content_routes, .not_in_cluster = "volumes" },
	{ e2b_interpreter_routes },
	{ health_routes },
	{ e2b_list_routes, NEWS_OF_ALL_SANDBOXES },
	{ e2b_team_routes },
	{ e2b_sandbox_routes },
	{ e2b_copy_routes, .not_in_cluster = "forks or snapshots" },
	{ e2b_history_routes },
	{ e2b_network_routes },
	{ e2b_secret_routes, NEWS_OF_SECRETS },
	{ e2b_template_routes, .not_in_cluster = STORED_TEMPLATES },
	{ e2b_build_routes, .not_in_cluster = STORED_TEMPLATES },
	{ e2b_template_file_routes, .not_in_cluster = STORED_TEMPLATES },
	{ own_overview_routes, NEWS_OF_ALL_SANDBOXES },
	{ own_server_routes },
	{ own_key_routes },
	{ own_metric_routes },
	{ own_mcp_routes, NEWS_OF_ALL_SANDBOXES },
};
/* clang-format on */

const struct route *routes_next(struct route_cursor *cursor)
{
	for (; cursor->area < ARRAY_LEN(areas); cursor->area++, cursor->row = 0)
		if (areas[cursor->area].routes[cursor->row].method)
			return &areas[cursor->area].routes[cursor->row++];
	return NULL;
}

const struct route_area *route_area(const struct route *route)
{
	struct route_cursor cursor = { 0 };

	while (routes_next(&cursor) != route)
		continue;
	return &areas[cursor.area];
}

bool route_matches(const struct route *route, struct span path, struct route_match *out)
{
	struct span wanted = span_of(route->pattern), part, wanted_part;
	struct route_match match = { 0 };
	size_t count = 0;

	while (span_take_item(&wanted, '/', &wanted_part)) {
		if (!span_take_item(&path, '/', &part))
			return false;
		if (span_is(wanted_part, "*"))
			match.id = part;
		else if (span_is(wanted_part, "?") && count < JOB_PARTS_MAX)
			match.parts[count++] = part;
		else if (!span_equal(part, wanted_part))
			return false;
	}
	if (path.len == 0)
		*out = match;
	return path.len == 0;
}

static size_t count_open_parts(const struct route *route)
{
	size_t count = 0;

	for (const char *at = route->pattern; *at; at++)
		count += *at == '*' || *at == '?';
	return count;
}

const struct route *routes_find(enum plane plane, const char *method, struct span path,
                                struct route_match *out)
{
	struct route_cursor cursor = { 0 };
	const struct route *best = NULL;

	for (const struct route *route; (route = routes_next(&cursor));)
		if (route->planes & plane && strcmp(route->method, method) == 0 &&
		    (!best || count_open_parts(route) < count_open_parts(best)) &&
		    route_matches(route, path, out))
			best = route;
	return best;
}

void routes_list_methods(unsigned planes, struct span path, struct buf *out)
{
	struct route_cursor cursor = { 0 };
	struct route_match match;

	for (const struct route *route; (route = routes_next(&cursor));)
		if (route->planes & planes && route_matches(route, path, &match) &&
		    !strstr(buf_string(out), route->method))
			buf_format(out, "%s%s", buf_len(out) > 0 ? ", " : "", route->method);
}
