/* Sandboxes, as the dashboard and the command line show them. */
#include "api/e2b/handlers.h"
#include "api/e2b/options.h"
#include "base/alloc.h"
#include "sandbox/traffic.h"

#define POINTS_MAX 60
#define POINTS_IN_ALL_MAX 12000

struct query {
	char *search;
	uint64_t offset, limit, points;
};

static json_t *limit_of(const struct sandbox_info *info, enum limit limit, double unit)
{
	uint64_t value = info->limits.of[limit];

	return value == UNLIMITED ? json_null()
	       : unit == 1        ? json_integer((json_int_t)value)
	                          : json_real((double)value / unit);
}

static json_t *describe(const struct sandbox *sandbox, size_t points)
{
	const struct sandbox_info *info = sandbox_info(sandbox);
	json_t *cpu = json_array(), *memory = json_array();
	size_t count;
	const struct sandbox_metric *metrics = sandbox_past_metrics(sandbox, &count);

	for (size_t i = count - MIN(count, points); i < count; i++) {
		json_array_append_new(cpu, json_integer((json_int_t)metrics[i].busy));
		json_array_append_new(memory,
		                      json_integer((json_int_t)metrics[i].gauges.memory_bytes));
	}
	/* clang-format off */
	return json_pack(
		"{s:s, s:s, s:s, s:o, s:s, s:s, s:s, s:o, s:o, s:o, s:o}",
		"id", info->id,
		"state", sandbox_is_paused(sandbox) ? "paused" : "running",
		"isolation", level_name(info->level),
		"template", json_text(span_of(info->template_name)),
		"tenant", fleet_tenant(sandbox_fleet(sandbox))->name,
		"startedAt", clock_format(info->started_ms).text,
		"endAt", clock_format(info->ends_ms).text,
		"cpuLimit", limit_of(info, LIMIT_CPUS, 1000),
		"memoryLimit", limit_of(info, LIMIT_MEMORY, 1),
		"milliCores", cpu,
		"memoryBytes", memory);
	/* clang-format on */
}

static bool matches(const struct sandbox *sandbox, const char *search)
{
	const struct sandbox_info *info = sandbox_info(sandbox);

	return !search || strstr(info->id, search) || strstr(info->template_name, search) ||
	       strstr(info->metadata, search) || strcmp(level_name(info->level), search) == 0 ||
	       strcmp(sandbox_is_paused(sandbox) ? "paused" : "running", search) == 0;
}

static json_t *survey(struct fleet *fleet, const struct query *query)
{
	json_int_t running = 0, paused = 0, busy = 0, bytes = 0;
	json_t *rows = json_array();
	uint64_t matching = 0;
	size_t count;

	for (struct sandbox *sandbox = NULL; (sandbox = fleet_next_any(fleet, sandbox));) {
		const struct sandbox_metric *metrics = sandbox_past_metrics(sandbox, &count);

		++*(sandbox_is_paused(sandbox) ? &paused : &running);
		if (count > 0 && !sandbox_is_paused(sandbox)) {
			busy += (json_int_t)metrics[count - 1].busy;
			bytes += (json_int_t)metrics[count - 1].gauges.memory_bytes;
		}
		if (matches(sandbox, query->search) && matching++ >= query->offset &&
		    json_array_size(rows) < query->limit)
			json_array_append_new(rows, describe(sandbox, query->points));
	}
	return json_pack("{s:s, s:I, s:I, s:I, s:I, s:I, s:o}", "now",
	                 clock_format(clock_unix_ms()).text, "running", running, "paused", paused,
	                 "milliCores", busy, "memoryBytes", bytes, "matching", (json_int_t)matching,
	                 "sandboxes", rows);
}

static void list_sandboxes(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span text = http_request(job->exchange)->query;
	struct error err = { -EINVAL, "`limit` times `points` may be 12000; ask for fewer" };
	struct query query = { .limit = SANDBOXES_MAX };

	if (E2B_ALLOW_PARAMETERS(text, &err, "search", "offset", "limit", "points") < 0 ||
	    e2b_query_text(text, "search", &query.search, &err) < 0 ||
	    e2b_query_number(text, "offset", 0, INT32_MAX, &query.offset, &err) < 0 ||
	    e2b_query_number(text, "limit", 0, SANDBOXES_MAX, &query.limit, &err) < 0 ||
	    e2b_query_number(text, "points", 0, POINTS_MAX, &query.points, &err) < 0 ||
	    query.limit * query.points > POINTS_IN_ALL_MAX)
		job_fail_with(job, &err);
	else
		job_reply(job, 200, survey(job->fleet, &query));
	free(query.search);
}

static void list_events(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span text = http_request(job->exchange)->query;
	uint64_t after = 0, unix_ms;
	struct error err;

	if (E2B_ALLOW_PARAMETERS(text, &err, "after") < 0 ||
	    e2b_query_number(text, "after", 0, INT64_MAX, &after, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}

	json_t *notes = json_array();
	for (size_t i = 0; i < sandbox_count_notes(sandbox); i++) {
		const char *message = sandbox_read_note(sandbox, i, &unix_ms);

		json_array_append_new(notes, json_pack("{s:s, s:s, s:s}", "time",
		                                       clock_format(unix_ms).text, "event", "note",
		                                       "message", message));
	}
	job_reply(job, 200,
	          json_pack("{s:o, s:o}", "notes", notes, "network",
	                    sandbox_traffic(sandbox, after)));
}

static void allow_host(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct error err;

	if (E2B_ALLOW_FIELDS(body, &err, "host") < 0 ||
	    sandbox_allow_host(sandbox, json_span(json_object_get(body, "host")), &err) < 0)
		job_fail_with(job, &err);
	else
		e2b_reply_when_saved(job, sandbox);
}

#define FLAGS (ROUTE_BEARER | ROUTE_DASHBOARD)

const struct route own_overview_routes[] = {
	{ CONTROL, "GET", "/hutch/v1/sandboxes", list_sandboxes, .flags = FLAGS },
	{ CONTROL, "GET", "/hutch/v1/sandboxes/*/events", list_events, .flags = FLAGS },
	{ CONTROL, "POST", "/hutch/v1/sandboxes/*/allow", allow_host, DIALECT_REST, KIB, FLAGS },
	{ 0 },
};
