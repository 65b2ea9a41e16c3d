/* Asking for a build, starting it, and following it. A template's id is its name. */
#include <ctype.h>

#include "api/e2b/template_requests.h"
#include "base/alloc.h"
#include "policy/quantity.h"
#include "sandbox/templates.h"

#define NAME_LEN_MAX 128
#define NAME_ALPHABET "abcdefghijklmnopqrstuvwxyz0123456789_-"
#define REASON_LINES 20
#define DEFAULT_IMAGE "e2bdev/base"

static int read_names(json_t *body, struct strv *names, struct error *err)
{
	const char *given, *alias;
	int r;

	if ((r = json_optional_string(body, "name", &given, err)) < 0 ||
	    (r = json_optional_string(body, "alias", &alias, err)) < 0)
		return r;

	AUTO_FREE char *text = xstrdup(given ?: alias ?: "");
	const struct span name = span_head(span_of(text), strcspn(text, ":"));
	for (size_t i = 0; i < name.len; i++)
		text[i] = (char)tolower((uint8_t)text[i]);
	/* The last two could not be told from the routes that have those words. */
	if (name.len > NAME_LEN_MAX || strspn(text, NAME_ALPHABET) != name.len ||
	    !isalnum((uint8_t)text[0]) || span_is(name, "host") || span_is(name, "tags") ||
	    span_is(name, "aliases"))
		return error_set(
			err, -EINVAL,
			"'%.200s' cannot name a template; use NAME or NAME:TAG, with up to %d "
			"letters, digits, _ and -, and not host, tags or aliases",
			text, NAME_LEN_MAX);
	if ((text[name.len] && (r = template_add_tag(name, text, names, err)) < 0) ||
	    (r = template_add_tags(name, json_object_get(body, "tags"), names, err)) < 0)
		return r;
	return names->count > 0 ? 0 : template_add_tag(name, CLIENT_DEFAULT_TAG, names, err);
}

static const struct amount {
	const char *key;
	uint64_t unit;
	json_int_t least, usual; /* Many SDKs send E2B's default as if it had been asked for. */
} amounts[] = {
	[LIMIT_CPUS] = { "cpuCount", 1000, 1, 2 },
	[LIMIT_MEMORY] = { "memoryMB", MIB, 32, 1024 },
	[LIMIT_DISK] = { "minFreeDiskMb", MIB, 0, 0 },
};

static int read_amount(const struct fleet *fleet, json_t *body, enum limit limit, uint64_t *out,
                       struct error *err)
{
	const struct amount *amount = &amounts[limit];
	const json_t *value = json_object_get(body, amount->key);
	json_int_t count = json_integer_value(value);
	uint64_t ceiling = fleet_ceiling(fleet)->of[limit];

	*out = 0;
	if (!value || json_is_null(value))
		return 0;
	if (!json_is_integer(value) || count < amount->least || count > INT32_MAX)
		return error_set(err, -EINVAL, "%s must be a whole number, and at least %lld",
		                 amount->key, amount->least);
	if ((uint64_t)count * amount->unit > ceiling && count != amount->usual)
		return error_set(
			err, -ERANGE,
			"%s is above this server's %s limit (%s) for a sandbox; ask for less, or "
			"raise it with `hutch serve --%s`",
			amount->key, limit_name(limit), limit_format(limit, ceiling).text,
			limit_name(limit));
	*out = MIN((uint64_t)count * amount->unit, ceiling);
	return 0;
}

static void request_build(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	/* The key has chosen the team. */
	static const char *const known[] = { "name",     "alias",    "tags",          "teamID",
		                             "cpuCount", "memoryMB", "minFreeDiskMb", NULL };
	AUTO_STRV struct strv names = { 0 };
	uint64_t cpu_millis, memory_bytes, disk_bytes;
	struct build_info *build;
	struct error err;

	if (template_check_members(body, known, &err) < 0 || read_names(body, &names, &err) < 0 ||
	    read_amount(job->fleet, body, LIMIT_CPUS, &cpu_millis, &err) < 0 ||
	    read_amount(job->fleet, body, LIMIT_MEMORY, &memory_bytes, &err) < 0 ||
	    read_amount(job->fleet, body, LIMIT_DISK, &disk_bytes, &err) < 0 ||
	    build_new(job->fleet, &names, cpu_millis, memory_bytes, &build, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}

	const char *name = build->template_name;
	job_reply(job, 202,
	          json_pack("{s:s, s:s, s:[s], s:[s], s:o, s:b}", "templateID", name, "buildID",
	                    build->id, "names", name, "aliases", name, "tags",
	                    template_describe_tags(&build->names), "public", false));
}

static struct build_info *find_build(const struct e2b_job *job)
{
	struct build_info *build = NULL;

	while ((build = fleet_next_build(job->fleet, build)) &&
	       (strcmp(build->id, job->parts[1]) != 0 ||
	        strcmp(build->template_name, job->parts[0]) != 0))
		continue;
	return build;
}

static void refuse_unknown_build(struct e2b_job *job)
{
	job_fail(job, 404,
	         "build '%.100s' not found; one that has no template to show for it is forgotten "
	         "when "
	         "the server restarts",
	         job->parts[1]);
}

/* No error quotes any of it. */
static int read_login(json_t *registry, char **out, struct error *err)
{
	struct span type = json_span(json_object_get(registry, "type"));
	bool is_gcp = span_is(type, "gcp");
	const char *user = "_json_key", *password = NULL;
	int r;

	if (!registry || json_is_null(registry))
		return 0;
	if (span_is(type, "aws"))
		return error_set(
			err, -EINVAL,
			"a registry of the type aws is not supported; give the username AWS, and "
			"as the password what `aws ecr get-login-password` prints");
	if (!is_gcp && !span_is(type, "registry"))
		return error_set(err, -EINVAL,
		                 "the type of fromImageRegistry must be registry or gcp");
	if ((!is_gcp && (r = json_optional_string(registry, "username", &user, err)) < 0) ||
	    (r = json_optional_string(registry, is_gcp ? "serviceAccountJson" : "password",
	                              &password, err)) < 0)
		return r;
	if (!user || !password || strchr(user, ':'))
		return error_set(err, -EINVAL, "fromImageRegistry needs %s",
		                 is_gcp ? "serviceAccountJson"
		                        : "a username without ':', and a password");
	*out = xformat("%s:%s", user, password);
	return 0;
}

/* The builder knows only stored names, so it is given the one that a create would use. */
static int settle_base(struct fleet *fleet, json_t *recipe, bool has_login, struct error *err)
{
	struct span image = json_span(json_object_get(recipe, "fromImage"));
	const char *name = json_get_string(recipe, "fromTemplate");
	bool is_default =
		!name && !has_login &&
		(span_is(image, DEFAULT_IMAGE) || span_is(image, DEFAULT_IMAGE ":latest"));
	AUTO_TEMPLATE struct template_handle base = { 0 };

	if (has_login && !image.data)
		return error_set(err, -EINVAL, "fromImageRegistry goes with fromImage");
	if ((!name && !is_default) || fleet_open_template(fleet, name ?: "base", &base, err) < 0)
		return 0;
	if (!base.name && !is_default)
		return error_set(
			err, -EINVAL,
			"'%s' is the host's own files here, which nothing can be built on; start "
			"from an image, or ask the operator to build the stock templates",
			name);
	if (base.name && is_default)
		json_object_del(recipe, "fromImage");
	if (base.name)
		json_object_set_new(recipe, "fromTemplate", json_string(base.name));
	return 0;
}

static void start_build(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct build_info *build = find_build(job);
	AUTO_FREE char *login = NULL;
	struct error err;

	if (!build) {
		refuse_unknown_build(job);
		return;
	}

	int r = read_login(json_object_get(body, "fromImageRegistry"), &login, &err);
	AUTO_JSON json_t *recipe = json_copy(body);
	json_object_del(recipe, "fromImageRegistry");
	if (!json_object_get(recipe, "steps"))
		json_object_set_new(recipe, "steps", json_array());
	if (r < 0 || settle_base(job->fleet, recipe, login != NULL, &err) < 0 ||
	    build_start(build, recipe, login, &err) < 0)
		job_fail_with(job, &err);
	else
		job_reply(job, 202, NULL);
}

/* Which of a build's lines are wanted. */
struct log_filter {
	uint64_t skipped, limit, from_ms;
	int level;
	bool is_backward;
};

static int rank_of(const char *level)
{
	static const char *const levels[] = { "debug", "info", "warn", "error" };

	ARRAY_EACH(known, levels)
		if (strcmp(*known, level) == 0)
			return (int)(known - levels);
	return -1;
}

static int read_filter(struct span query, struct log_filter *out, struct error *err)
{
	AUTO_FREE char *level = NULL, *direction = NULL;

	if (!http_query(query, "level", &level) || (out->level = rank_of(level ?: "debug")) < 0)
		return error_set(err, -EINVAL, "level must be debug, info, warn or error");
	bool is_read = http_query(query, "direction", &direction);
	out->is_backward = span_is(span_of(direction), "backward");
	if (!is_read || (direction && !out->is_backward && strcmp(direction, "forward") != 0))
		return error_set(err, -EINVAL, "direction must be forward or backward");
	out->from_ms = out->is_backward ? UINT64_MAX : 0;
	return template_query_limit(query, &out->limit, err)
	               ?: template_query_number(query, "logsOffset", &out->skipped, err)
	               ?: template_query_number(query, "cursor", &out->from_ms, err);
}

static json_t *describe_lines(const struct build_info *build, struct log_filter filter)
{
	json_t *lines = json_array();

	for (size_t i = 0; i < build->line_count && json_array_size(lines) < filter.limit; i++) {
		const struct build_line *line =
			&build->lines[filter.is_backward ? build->line_count - 1 - i : i];

		if (rank_of(line->level) < filter.level ||
		    (filter.is_backward ? line->unix_ms > filter.from_ms
		                        : line->unix_ms < filter.from_ms))
			continue;
		if (filter.skipped > 0)
			filter.skipped--;
		else
			json_array_append_new(lines,
			                      json_pack("{s:s, s:s, s:s, s:o}", "timestamp",
			                                clock_format(line->unix_ms).text, "level",
			                                line->level, "step", line->step, "message",
			                                json_text(span_of(line->message))));
	}
	return lines;
}

static json_t *describe_reason(const struct build_info *build)
{
	if (build->state != BUILD_FAILED)
		return NULL;

	const struct build_line *last = &build->lines[build->line_count - 1];
	const struct log_filter filter = { build->line_count - MIN(build->line_count, REASON_LINES),
		                           REASON_LINES };
	return json_pack("{s:o, s:s, s:o}", "message", json_text(span_of(last->message)), "step",
	                 last->step, "logEntries", describe_lines(build, filter));
}

/* One that is no longer remembered may still be stored. NULL once it has ended the job. */
static const struct build_info *find_followed(struct e2b_job *job, struct log_filter *filter)
{
	static const struct build_info stored = { .state = BUILD_READY };
	AUTO_FREE char *name = xformat("%s:%s", job->parts[0], job->parts[1]);
	AUTO_TEMPLATE struct template_handle handle = { 0 };
	const struct build_info *build = find_build(job);
	struct error err;

	if (read_filter(http_request(job->exchange)->query, filter, &err) < 0)
		job_fail_with(job, &err);
	else if (build)
		return build;
	else if (fleet_open_template(job->fleet, name, &handle, &err) == 0 &&
	         strcmp(handle.record.id, job->parts[1]) == 0)
		return &stored;
	else
		refuse_unknown_build(job);
	return NULL;
}

static void report_status(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct log_filter filter = { 0 };
	const struct build_info *build = find_followed(job, &filter);

	if (build)
		job_reply(job, 200,
		          json_pack("{s:s, s:s, s:s, s:[], s:o, s:o*}", "templateID", job->parts[0],
		                    "buildID", job->parts[1], "status",
		                    template_status_of(build->state), "logs", "logEntries",
		                    describe_lines(build, filter), "reason",
		                    describe_reason(build)));
}

static void report_logs(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct log_filter filter = { 0 };
	const struct build_info *build = find_followed(job, &filter);

	if (build)
		job_reply(job, 200, json_pack("{s:o}", "logs", describe_lines(build, filter)));
}

const struct route e2b_build_routes[] = {
	{ CONTROL, "POST", "/v3/templates", request_build, DIALECT_REST, MIB, ROUTE_IDEMPOTENT },
	{ CONTROL, "POST", "/v2/templates/?/builds/?", start_build, DIALECT_REST, MIB,
	  ROUTE_IDEMPOTENT },
	{ CONTROL, "GET", "/templates/?/builds/?/status", report_status },
	{ CONTROL, "GET", "/templates/?/builds/?/logs", report_logs },
	{ 0 },
};
