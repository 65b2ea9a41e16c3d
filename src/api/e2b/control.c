/* The control plane's routes for sandboxes that exist. */
#include <inttypes.h>

#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "base/text.h"
#include "isolation/report.h"

/* The SDKs unlock features by this number. */
#define ENVD_VERSION "0.6.13"
#define TIMEOUT_MAX_S (3650LL * 86400)
#define PAGE_MAX 100

static json_t *describe(const struct sandbox *sandbox)
{
	const struct sandbox_info *info = sandbox_info(sandbox);

	return json_pack(
		"{s:s, s:s, s:s, s:s, s:s, s:o}", "sandboxID", info->id, "templateID",
		info->template_name, "alias", info->template_name, "clientID", "hutch",
		"envdVersion", ENVD_VERSION, "hutch",
		protections_to_json(fleet_protections(sandbox_fleet(sandbox)), &info->limits));
}

json_t *e2b_describe_access(const struct e2b_front *front, const struct sandbox *sandbox)
{
	json_t *object = describe(sandbox);

	json_object_set_new(object, "domain", json_string(front->domain));
	json_object_set_new(object, "envdAccessToken", json_string(sandbox_info(sandbox)->token));
	return object;
}

/* E2B's fields are whole numbers, and have no word for "no limit" but 0. */
static json_int_t in_units(const struct sandbox_info *info, enum limit limit, uint64_t unit)
{
	uint64_t value = info->limits.of[limit];

	return value == UNLIMITED ? 0 : (json_int_t)((value + unit - 1) / unit);
}

static json_t *metadata_of(const struct sandbox *sandbox)
{
	return json_loads(sandbox_info(sandbox)->metadata, JSON_ALLOW_NUL, NULL);
}

/* Adds to `object`, and returns it. */
static json_t *with_details(json_t *object, const struct sandbox *sandbox)
{
	const struct sandbox_info *info = sandbox_info(sandbox);

	/* clang-format off */
	json_object_update_new(object, json_pack(
		"{s:s, s:s, s:s, s:I, s:I, s:I, s:o?, s:n, s:n}",
		"state", "running",
		"startedAt", clock_format(info->started_ms).text,
		"endAt", clock_format(info->ends_ms).text,
		"cpuCount", in_units(info, LIMIT_CPUS, 1000),
		"memoryMB", in_units(info, LIMIT_MEMORY, MIB),
		"diskSizeMB", in_units(info, LIMIT_DISK, MIB),
		"metadata", metadata_of(sandbox),
		"pausedRetentionSeconds",
		"expiresAt"));
	/* clang-format on */
	return object;
}

json_t *e2b_describe_listed(const struct sandbox *sandbox)
{
	return with_details(describe(sandbox), sandbox);
}

bool e2b_delete_snapshot(struct e2b_job *job, const char *name)
{
	return false;
}

static void get_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	json_t *object = with_details(e2b_describe_access(job->front, sandbox), sandbox);

	e2b_describe_network(sandbox, object);
	job_reply(job, 200, object);
}

static void on_killed(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                      const struct error *err)
{
	job_reply(CONTAINER_OF(waiter, struct e2b_job, waiter), 204, NULL);
}

static void kill_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	job->waiter.done = on_killed;
	sandbox_kill(sandbox, &job->waiter);
}

int e2b_read_timeout(json_t *body, uint64_t *out_ms, struct error *err)
{
	json_t *value = json_object_get(body, "timeout");
	json_int_t seconds = json_integer_value(value);

	if (!value || json_is_null(value))
		return 0;
	if (!json_is_integer(value) || seconds < 0 || seconds > TIMEOUT_MAX_S)
		return error_set(err, -EINVAL, "timeout must be a whole number of seconds, from 0");
	*out_ms = (uint64_t)seconds * 1000;
	return 0;
}

static void set_timeout(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct error err = { -EINVAL, "timeout is required" };
	uint64_t lifetime_ms = UNLIMITED;

	if (e2b_read_timeout(body, &lifetime_ms, &err) < 0 || lifetime_ms == UNLIMITED ||
	    sandbox_set_lifetime(sandbox, lifetime_ms, &err) < 0)
		job_fail_with(job, &err);
	else
		job_reply(job, 204, NULL);
}

/* The other fields say how to resume a paused sandbox, and this one is running. */
static void connect_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	uint64_t lifetime_ms = E2B_DEFAULT_TIMEOUT_MS;
	struct error err;

	if (e2b_read_timeout(body, &lifetime_ms, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	sandbox_prolong(sandbox, lifetime_ms);
	job_reply(job, 200, e2b_describe_access(job->front, sandbox));
}

/* A page of a list runs from the newest sandbox whose serial is below `before`. */
struct page {
	uint64_t size, before;
};

static int read_page(struct span query, struct page *page, struct error *err)
{
	struct span pair, name = SPAN("");

	*page = (struct page){ PAGE_MAX, UINT64_MAX };
	while (span_take_item(&query, '&', &pair)) {
		span_take_item(&pair, '=', &name);
		bool valid =
			(span_is(name, "limit") && span_to_u64(pair, &page->size) &&
		         page->size >= 1 && page->size <= PAGE_MAX) ||
			(span_is(name, "nextToken") && span_to_u64(pair, &page->before)) ||
			(span_is(name, "state") && span_find(pair, SPAN("running")) != SIZE_MAX);
		if (!valid && pair.len > 0)
			return error_set(
				err, -EINVAL,
				"cannot list by `%.*s` as given; this version of hutch takes "
				"limit (1 to 100), nextToken and state=running",
				SPAN_SHOWN(name));
	}
	return 0;
}

static void list_sandboxes(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct fleet *fleet = job->fleet;
	struct error err;
	struct page page;

	if (read_page(http_request(job->exchange)->query, &page, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	json_t *list = json_array();
	for (sandbox = NULL; (sandbox = fleet_next(fleet, sandbox));) {
		if (sandbox_info(sandbox)->serial >= page.before)
			continue;
		if (json_array_size(list) == page.size) {
			AUTO_FREE char *token = xformat("%" PRIu64, page.before);

			http_add_header(job->exchange, "X-Next-Token", token);
			break;
		}
		json_array_append_new(list, with_details(describe(sandbox), sandbox));
		page.before = sandbox_info(sandbox)->serial;
	}
	job_reply(job, 200, list);
}

const struct route e2b_sandbox_routes[] = {
	{ CONTROL, "POST", "/sandboxes", e2b_create, DIALECT_REST, MIB },
	{ CONTROL, "POST", "/v2/sandboxes", e2b_create, DIALECT_REST, MIB },
	{ CONTROL, "GET", "/v2/sandboxes", list_sandboxes, DIALECT_REST, 0 },
	{ CONTROL, "GET", "/sandboxes/*", get_sandbox, DIALECT_REST, 0 },
	{ CONTROL, "DELETE", "/sandboxes/*", kill_sandbox, DIALECT_REST, 0 },
	{ CONTROL, "POST", "/sandboxes/*/timeout", set_timeout, DIALECT_REST, MIB },
	{ CONTROL, "POST", "/sandboxes/*/connect", connect_sandbox, DIALECT_REST, MIB },
	{ CONTROL, "POST", "/v2/sandboxes/*/connect", connect_sandbox, DIALECT_REST, MIB },
	{ 0 },
};
