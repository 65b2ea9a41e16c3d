/*
 * Listing sandboxes. Describing one costs far more than passing over one, so a page
 * costs about the same however many there are.
 */
#include <inttypes.h>

#include "api/e2b/handlers.h"
#include "api/e2b/list_query.h"
#include "base/alloc.h"

struct filter {
	const struct list_query *query;
	struct strv values; /* those of its metadata, as they are spelled in JSON */
};

static bool has_metadata(const struct filter *filter, const char *text)
{
	const char *key;
	json_t *value;

	/* Most are ruled out without being parsed. */
	for (size_t i = 0; i < filter->values.count; i++)
		if (!strstr(text, filter->values.items[i]))
			return false;
	AUTO_JSON json_t *object =
		filter->values.count ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
	json_object_foreach(filter->query->metadata, key, value) {
		if (!json_equal(value, json_object_get(object, key)))
			return false;
	}
	return true;
}

static struct span without_default_tag(const char *name)
{
	struct span span = span_of(name);

	return span_ends_with(span, ":default") ? span_head(span, span.len - strlen(":default"))
	                                        : span;
}

/* A name without a tag stands for all of its tags. */
static bool is_template(const char *name, const char *wanted)
{
	struct span rest = span_of(name);

	return span_equal(without_default_tag(name), without_default_tag(wanted)) ||
	       (span_take_prefix(&rest, wanted) && span_take_prefix(&rest, ":"));
}

static bool passes(const struct filter *filter, const struct sandbox *sandbox)
{
	const struct list_query *query = filter->query;
	const struct sandbox_info *info = sandbox_info(sandbox);

	if (query->last_serial && (query->oldest_first ? info->serial <= query->last_serial
	                                               : info->serial >= query->last_serial))
		return false;
	return (sandbox_is_paused(sandbox) ? query->wants_paused : query->wants_running) &&
	       info->started_ms >= query->started_from_ms &&
	       (!query->template_name || is_template(info->template_name, query->template_name)) &&
	       has_metadata(filter, info->metadata);
}

static void reply_with_page(struct e2b_job *job, const struct list_query *query)
{
	AUTO_FREE struct sandbox **all = NULL;
	struct filter filter = { query };
	json_t *list = json_array(), *value;
	size_t count = 0, room = 0;
	uint64_t last_serial = 0;
	const char *key;

	json_object_foreach(query->metadata, key, value)
		strv_push(&filter.values, json_dumps(value, JSON_ENCODE_ANY) ?: xstrdup(""));
	for (struct sandbox *sandbox = NULL; (sandbox = fleet_next_any(job->fleet, sandbox));) {
		if (count == room)
			all = xresize(all, room += 1024, sizeof(struct sandbox *));
		all[count++] = sandbox;
	}
	for (size_t i = 0; i < count; i++) {
		const struct sandbox *sandbox = all[query->oldest_first ? count - 1 - i : i];

		if (!passes(&filter, sandbox))
			continue;
		if (json_array_size(list) == query->limit) {
			AUTO_FREE char *token = xformat("%" PRIu64, last_serial);

			http_add_header(job->exchange, "X-Next-Token", token);
			break;
		}
		json_array_append_new(list, e2b_describe_listed(sandbox));
		last_serial = sandbox_info(sandbox)->serial;
	}
	strv_done(&filter.values);
	job_reply(job, 200, list);
}

static void list(struct e2b_job *job, bool is_first_version)
{
	struct span text = http_request(job->exchange)->query;
	AUTO_LIST_QUERY struct list_query query;
	AUTO_FREE char *limit = NULL, *state = NULL;
	struct error err;

	if (list_query_parse(&query, text, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	/* Unless it is asked otherwise, that one gives all that are running. */
	if (is_first_version && http_query(text, "limit", &limit) && !limit)
		query.limit = UNLIMITED;
	if (is_first_version && http_query(text, "state", &state) && !state)
		query.wants_paused = false;
	reply_with_page(job, &query);
}

static void list_running(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	list(job, true);
}

static void list_page(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	list(job, false);
}

const struct route e2b_list_routes[] = {
	{ CONTROL, "GET", "/sandboxes", list_running, DIALECT_REST, 0 },
	{ CONTROL, "GET", "/v2/sandboxes", list_page, DIALECT_REST, 0 },
	{ 0 },
};
