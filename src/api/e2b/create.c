/* Creating a sandbox. A field that cannot be honoured is refused by name, never ignored. */
#include <stdio.h>

#include "api/e2b/handlers.h"
#include "api/e2b/options.h"
#include "base/alloc.h"
#include "policy/quantity.h"
#include "sandbox/snapshots.h"

#define RESERVED_PREFIX "hutch."

struct order {
	const struct e2b_front *front;
	struct fleet *fleet;
	struct sandbox_request request;
	struct strv env;
	struct buf metadata;
	struct template_handle template;
	bool asked[LIMIT_COUNT];
	enum level level;
};

static int read_template(struct order *order, json_t *value, struct error *err)
{
	const char *name = json_string_value(value);

	if (!name || span_has(json_span(value), '\0'))
		return error_set(err, -EINVAL, "it must be the name of a template");

	struct snapshot *snapshot = order->request.snapshot =
		fleet_find_snapshot(order->fleet, name);
	int r = snapshot ? 0 : fleet_open_template(order->fleet, name, &order->template, err);
	bool is_host = snapshot ? snapshot_info(snapshot)->is_of_host : !order->template.name;
	if (r == 0 && is_host)
		r = tenant_check_host_template(order->fleet, err);
	order->request.template_name = name;
	return r;
}

static int ask_for(struct order *order, enum limit limit, struct span text, struct error *err)
{
	uint64_t *value = &order->request.limits.of[limit], before = *value;
	int r = limit_parse(limit, text, value, err);

	if (r == 0 && TAKE(order->asked[limit], true) && *value != before)
		return error_set(err, -EINVAL, "the %s limit is asked for twice, differently",
		                 limit_name(limit));
	return r;
}

static int read_reserved(struct order *order, const char *key, struct span value, struct error *err)
{
	const char *name = key + strlen(RESERVED_PREFIX);

	if (strcmp(name, "cpus") == 0 || strcmp(name, "memory") == 0) {
		int r = ask_for(order, *name == 'c' ? LIMIT_CPUS : LIMIT_MEMORY, value, err);

		if (r < 0)
			error_prefix(err, "%s", key);
		return r;
	}
	if (strcmp(name, "isolation") != 0)
		return error_set(err, -EINVAL,
		                 "'%s' is reserved, and means nothing here; there are hutch.cpus, "
		                 "hutch.memory and hutch.isolation",
		                 key);

	AUTO_FREE char *level = span_dup(value);
	order->request.level = &order->level;
	if (span_has(value, '\0') || level_parse(level, false, &order->level, err) < 0)
		return error_set(err, -EINVAL,
		                 "this server cannot isolate at the level '%.*s'; the levels are "
		                 "'process', 'gvisor' and 'microvm'",
		                 SPAN_SHOWN(value));
	return 0;
}

static int read_metadata(struct order *order, json_t *object, struct error *err)
{
	const char *key;
	json_t *value;

	if (!json_is_object(object))
		return error_set(err, -EINVAL, "it must be an object of strings");
	json_object_foreach(object, key, value) {
		if (!json_is_string(value))
			return error_set(err, -EINVAL, "'%s' must be a string", key);
		if (strncmp(key, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) == 0 &&
		    read_reserved(order, key, json_span(value), err) < 0)
			return err->code;
	}
	buf_done(&order->metadata);
	json_add(&order->metadata, object);
	return 0;
}

static int read_variables(struct order *order, json_t *value, struct error *err)
{
	return json_to_env(value, "it", &order->env, err);
}

static int read_limit(struct order *order, enum limit limit, json_t *value, const char *unit,
                      struct error *err)
{
	AUTO_FREE char *text = xformat("%lld%s", json_integer_value(value), unit);

	if (!json_is_integer(value))
		return error_set(err, -EINVAL, "it must be a whole number");
	return ask_for(order, limit, span_of(text), err);
}

static int read_cpus(struct order *order, json_t *value, struct error *err)
{
	return read_limit(order, LIMIT_CPUS, value, "", err);
}

static int read_memory(struct order *order, json_t *value, struct error *err)
{
	return read_limit(order, LIMIT_MEMORY, value, "M", err);
}

/* Either value is met: access always needs the token. */
static int read_secure(struct order *order, json_t *value, struct error *err)
{
	return json_is_boolean(value) ? 0 : error_set(err, -EINVAL, "it must be true or false");
}

/* The SDK starts the template's MCP gateway itself, with this as an argument. */
static int read_mcp(struct order *order, json_t *value, struct error *err)
{
	return json_is_object(value) ? 0 : error_set(err, -EINVAL, "it must be an object");
}

static int read_mounts(struct order *order, json_t *list, struct error *err)
{
	int r = json_is_array(list) ? 0 : error_set(err, -EINVAL, "it must be an array");

	for (size_t i = 0; r == 0 && i < json_array_size(list); i++)
		r = E2B_ALLOW_FIELDS(json_array_get(list, i), err, "name", "path");
	order->request.mounts = list;
	return r;
}

static int read_auto_resume(struct order *order, json_t *value, struct error *err)
{
	if (!json_is_object(value))
		return error_set(err, -EINVAL, "it must be an object, with `enabled`");
	return E2B_ALLOW_FIELDS(value, err, "enabled")
	               ?: e2b_read_flag(value, "enabled", &order->request.lifecycle.wakes, err);
}

static int read_lifecycle(json_t *body, struct sandbox_lifecycle *lifecycle, struct error *err)
{
	bool keeps_memory = true;
	int r;

	if ((r = e2b_read_flag(body, "autoPause", &lifecycle->pauses, err)) < 0 ||
	    (r = e2b_read_flag(body, "autoPauseMemory", &keeps_memory, err)) < 0)
		return r;
	lifecycle->drops_memory = !keeps_memory;
	if (lifecycle->wakes && (!lifecycle->pauses || !keeps_memory))
		return error_set(err, -EINVAL, "autoResume needs autoPause, with its memory kept");
	return e2b_read_retention(body, &lifecycle->retention_ms, err);
}

static bool is_off(json_t *value)
{
	json_t *enabled = json_object_size(value) == 1 ? json_object_get(value, "enabled") : NULL;

	return json_is_false(value) || json_is_false(enabled) ||
	       (json_is_object(value) && json_object_size(value) == 0) ||
	       (json_is_array(value) && json_array_size(value) == 0);
}

static const struct field {
	const char *name;
	/* NULL for those that are read together. */
	int (*read)(struct order *order, json_t *value, struct error *err);
} fields[] = {
	{ "templateID", read_template },
	{ "metadata", read_metadata },
	{ "envVars", read_variables },
	{ "cpuCount", read_cpus },
	{ "memoryMB", read_memory },
	{ "secure", read_secure },
	{ "mcp", read_mcp },
	{ "volumeMounts", read_mounts },
	{ "autoResume", read_auto_resume },
	{ "autoPause" },
	{ "autoPauseMemory" },
	{ "pausedRetentionSeconds" },
	{ "timeout" },
	{ "network" },
	{ "allow_internet_access" },
};

static int read_field(struct order *order, const char *name, json_t *value, struct error *err)
{
	if (json_is_null(value))
		return 0;
	ARRAY_EACH(field, fields) {
		if (strcmp(field->name, name) != 0)
			continue;
		int r = field->read ? field->read(order, value, err) : 0;
		if (r < 0)
			error_prefix(err, "%s", name);
		return r;
	}
	if (is_off(value))
		return 0;
	return error_set(err, -EINVAL, "this version of hutch does not support `%s`; leave it out",
	                 name);
}

/* What the client has not asked for is the ceiling so far, which a template cannot raise. */
static void take_default(struct order *order, enum limit limit, uint64_t of_template)
{
	uint64_t *value = &order->request.limits.of[limit];

	if (of_template > 0 && !order->asked[limit])
		*value = MIN(*value, of_template);
}

static int read_order(struct order *order, json_t *body, struct error *err)
{
	uint64_t *lifetime_ms = &order->request.limits.of[LIMIT_TIMEOUT];
	int r = e2b_read_first_lifetime(body, *lifetime_ms, lifetime_ms, err);
	const char *name;
	json_t *value;

	json_object_foreach(body, name, value) {
		if (r == 0)
			r = read_field(order, name, value, err);
	}
	if (r == 0 && !order->request.template_name)
		return error_set(err, -EINVAL, "templateID is required");
	if (r == 0)
		r = read_lifecycle(body, &order->request.lifecycle, err);

	const struct template_record *record = &order->template.record;
	const struct snapshot_info *snapshot =
		order->request.snapshot ? snapshot_info(order->request.snapshot) : NULL;
	take_default(order, LIMIT_CPUS, snapshot ? snapshot->cpus : record->cpu_millis);
	take_default(order, LIMIT_MEMORY, snapshot ? snapshot->memory : record->memory_bytes);
	return r
	               ?: e2b_read_network(json_object_get(body, "network"),
	                                   json_object_get(body, "allow_internet_access"),
	                                   &order->request.rules, err);
}

static int status_of_failed_start(int code)
{
	bool is_known =
		code == -ENOSPC || code == -EFBIG || code == -E2BIG || code == KUBE_UNAVAILABLE;

	return is_known ? job_status_of(code) : 500;
}

static void on_created(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                       const struct error *err)
{
	struct e2b_job *job = CONTAINER_OF(waiter, struct e2b_job, waiter);

	if (err)
		job_fail(job, status_of_failed_start(err->code), "cannot create a sandbox: %s",
		         err->text);
	else
		job_reply(job, 201, e2b_describe_access(job->front, sandbox));
}

void e2b_create(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct order order = { job->front, job->fleet,
		               .request.limits = *fleet_ceiling(job->fleet) };
	struct error err;

	buf_add(&order.metadata, SPAN("{}"));
	int r = read_order(&order, body, &err);
	order.request.env = &order.env;
	order.request.template = &order.template;
	order.request.metadata = buf_string(&order.metadata);
	job->waiter.done = on_created;
	if (r == 0)
		r = sandbox_create(job->fleet, &order.request, &job->waiter, &err);
	if (r < 0)
		job_fail_with(job, &err);
	strv_done(&order.env);
	template_done(&order.template);
	json_decref(order.request.rules);
	buf_done(&order.metadata);
}
