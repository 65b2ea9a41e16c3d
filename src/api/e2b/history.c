/* A sandbox's metrics and its log. */
#include "api/e2b/handlers.h"
#include "api/e2b/options.h"
#include "base/alloc.h"

#define IDS_MAX 100
#define LOGS_MAX 1000

struct period {
	uint64_t start_s, end_s;
};

struct log_query {
	uint64_t from_ms, to_ms, limit;
	bool newest_first, wants_info;
	const char *search; /* may be NULL */
};

static json_t *describe_metric(const struct sandbox *sandbox, const struct sandbox_metric *metric)
{
	json_int_t cpus = e2b_limit_in(sandbox, LIMIT_CPUS, 1000);

	/* clang-format off */
	return json_pack(
		"{s:s, s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I}",
		"timestamp", clock_format(metric->unix_ms).text,
		"timestampUnix", (json_int_t)(metric->unix_ms / 1000),
		"cpuCount", cpus,
		"cpuUsedPct", (double)metric->busy / 10 / (double)MAX(cpus, 1),
		"memUsed", (json_int_t)metric->gauges.memory_bytes,
		"memCache", (json_int_t)metric->gauges.cache_bytes,
		"memTotal", e2b_limit_in(sandbox, LIMIT_MEMORY, 1),
		"diskUsed", (json_int_t)metric->gauges.disk_bytes,
		"diskTotal", e2b_limit_in(sandbox, LIMIT_DISK, 1));
	/* clang-format on */
}

static void on_measured(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                        const struct error *err)
{
	struct e2b_job *job = CONTAINER_OF(waiter, struct e2b_job, waiter);
	const struct period *period = job->state;
	size_t count;
	const struct sandbox_metric *metrics = sandbox_metrics(sandbox, &count);
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		if (metrics[i].unix_ms / 1000 >= period->start_s &&
		    metrics[i].unix_ms / 1000 <= period->end_s)
			json_array_append_new(list, describe_metric(sandbox, &metrics[i]));
	job_reply(job, 200, list);
}

static void get_metrics(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span query = http_request(job->exchange)->query;
	struct period *period = job->state = NEW(struct period);
	struct error err;

	job->free_state = free;
	job->waiter.done = on_measured;
	period->end_s = INT64_MAX;
	if (E2B_ALLOW_PARAMETERS(query, &err, "start", "end") < 0 ||
	    e2b_query_number(query, "start", 0, INT64_MAX, &period->start_s, &err) < 0 ||
	    e2b_query_number(query, "end", period->start_s, INT64_MAX, &period->end_s, &err) < 0)
		job_fail_with(job, &err);
	else if (sandbox_is_paused(sandbox))
		on_measured(&job->waiter, sandbox, NULL);
	else
		sandbox_measure(sandbox, &job->waiter);
}

static void list_metrics(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span query = http_request(job->exchange)->query, item;
	struct error err = { -EINVAL, "sandbox_ids is required: up to 100, with commas between" };
	AUTO_JSON json_t *all = json_object();
	AUTO_FREE char *ids = NULL;
	size_t count;

	if (E2B_ALLOW_PARAMETERS(query, &err, "sandbox_ids") < 0 ||
	    e2b_query_text(query, "sandbox_ids", &ids, &err) < 0 || !ids ||
	    strlen(ids) > IDS_MAX * (size_t)SANDBOX_ID_SIZE) {
		job_fail_with(job, &err);
		return;
	}
	for (struct span rest = span_of(ids); span_take_item(&rest, ',', &item);) {
		AUTO_FREE char *id = span_dup(item);

		if (!(sandbox = fleet_find(job->fleet, id)))
			continue;
		const struct sandbox_metric *metrics = sandbox_metrics(sandbox, &count);
		json_object_set_new(all, id, describe_metric(sandbox, &metrics[count - 1]));
	}
	job_reply(job, 200, json_pack("{s:O}", "sandboxes", all));
}

static json_t *select_entries(const struct sandbox *sandbox, const struct log_query *query)
{
	size_t count = query->wants_info ? sandbox_count_notes(sandbox) : 0;
	json_t *list = json_array();

	for (size_t i = 0; i < count && json_array_size(list) < query->limit; i++) {
		uint64_t unix_ms;
		const char *text = sandbox_read_note(
			sandbox, query->newest_first ? count - 1 - i : i, &unix_ms);

		if (unix_ms >= query->from_ms && unix_ms <= query->to_ms &&
		    (!query->search || strstr(text, query->search)))
			json_array_append_new(list, json_pack("{s:s, s:s, s:s, s:{}}", "timestamp",
			                                      clock_format(unix_ms).text, "level",
			                                      "info", "message", text, "fields"));
	}
	return list;
}

/* The CLI reads each line as JSON. */
static json_t *as_lines(json_t *entries)
{
	json_t *lines = json_array(), *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		AUTO_JSON json_t *line = json_copy(entry);
		AUTO_BUF struct buf text = { 0 };

		json_object_del(line, "fields");
		json_object_set_new(line, "logger", json_string("hutch"));
		json_add(&text, line);
		json_array_append_new(lines, json_pack("{s:O, s:s}", "timestamp",
		                                       json_object_get(entry, "timestamp"), "line",
		                                       buf_string(&text)));
	}
	return lines;
}

static void get_logs(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span text = http_request(job->exchange)->query;
	struct log_query query = { 0, INT64_MAX, LOGS_MAX, .wants_info = true };
	struct error err;

	if (E2B_ALLOW_PARAMETERS(text, &err, "start", "limit") < 0 ||
	    e2b_query_number(text, "start", 0, INT64_MAX, &query.from_ms, &err) < 0 ||
	    e2b_query_number(text, "limit", 0, INT32_MAX, &query.limit, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	json_t *entries = select_entries(sandbox, &query);
	job_reply(job, 200,
	          json_pack("{s:o, s:o}", "logs", as_lines(entries), "logEntries", entries));
}

/* `no` and `yes` list the words that mean each. */
static int read_choice(struct span query, const char *name, const char *no, const char *yes,
                       bool *out, struct error *err)
{
	AUTO_FREE char *text = NULL;
	int r = e2b_query_text(query, name, &text, err);
	const char *lists[] = { no, yes };
	struct span word;

	for (size_t i = 0; text && i < ARRAY_LEN(lists); i++)
		for (struct span rest = span_of(lists[i]); span_take_item(&rest, ' ', &word);)
			if (span_is(word, text)) {
				*out = i;
				return 0;
			}
	return text ? error_set(err, -EINVAL, "%s must be one of: %s %s", name, yes, no) : r;
}

static void get_logs_v2(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span text = http_request(job->exchange)->query;
	struct log_query query = { 0, INT64_MAX, LOGS_MAX, .wants_info = true };
	AUTO_FREE char *search = NULL;
	struct error err;

	if (E2B_ALLOW_PARAMETERS(text, &err, "cursor", "limit", "direction", "level", "search") <
	            0 ||
	    read_choice(text, "direction", "forward", "backward", &query.newest_first, &err) < 0 ||
	    read_choice(text, "level", "warn error", "debug info", &query.wants_info, &err) < 0 ||
	    e2b_query_number(text, "cursor", 0, INT64_MAX,
	                     query.newest_first ? &query.to_ms : &query.from_ms, &err) < 0 ||
	    e2b_query_number(text, "limit", 0, LOGS_MAX, &query.limit, &err) < 0 ||
	    e2b_query_text(text, "search", &search, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	query.search = search;
	job_reply(job, 200, json_pack("{s:o}", "logs", select_entries(sandbox, &query)));
}

const struct route e2b_history_routes[] = {
	{ CONTROL, "GET", "/sandboxes/metrics", list_metrics, DIALECT_REST, 0 },
	{ CONTROL, "GET", "/sandboxes/*/metrics", get_metrics, DIALECT_REST, 0, ROUTE_DASHBOARD },
	{ CONTROL, "GET", "/sandboxes/*/logs", get_logs, DIALECT_REST, 0 },
	{ CONTROL, "GET", "/v2/sandboxes/*/logs", get_logs_v2, DIALECT_REST, 0 },
	{ 0 },
};
