/* Creating a sandbox. A field that cannot be honoured is refused by name, never ignored. */
#include <stdio.h>

#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "policy/quantity.h"

#define RESERVED_PREFIX "hutch."

struct order {
	const struct e2b_front *front;
	struct sandbox_request request;
	struct strv env;
	struct buf metadata;
};

static int read_template(struct order *order, json_t *value, struct error *err)
{
	/* The host's own folders stand in for E2B's stock templates. */
	static const char *const names[] = { "host", "base", "code-interpreter-v1" };
	struct span name = json_span(value);

	if (!order->front->offers_host_template)
		return error_set(
			err, -ENOENT,
			"a server that listens beyond loopback offers its host's files only "
			"if started with --template host");
	ARRAY_EACH(known, names) {
		if (span_is(name, *known)) {
			order->request.template_name = *known;
			return 0;
		}
	}
	return error_set(err, -ENOENT,
	                 "template '%.*s' not found; there are host, base and code-interpreter-v1",
	                 SPAN_SHOWN(name));
}

static int read_metadata(struct order *order, json_t *object, struct error *err)
{
	const char *level = fleet_protections(order->front->fleet)->level, *key;
	json_t *value;

	if (!json_is_object(object))
		return error_set(err, -EINVAL, "it must be an object of strings");
	json_object_foreach(object, key, value) {
		if (!json_is_string(value))
			return error_set(err, -EINVAL, "'%s' must be a string", key);
		if (strncmp(key, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) != 0)
			continue;
		if (strcmp(key, RESERVED_PREFIX "isolation") != 0)
			return error_set(err, -EINVAL, "'%s' is reserved, and means nothing here",
			                 key);
		if (!span_is(json_span(value), level))
			return error_set(
				err, -EINVAL,
				"this server cannot isolate at the level '%s'; it has '%s', "
				"which shares the host's kernel",
				json_string_value(value), level);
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
	return limit_parse(limit, span_of(text), &order->request.limits.of[limit], err);
}

static int read_cpus(struct order *order, json_t *value, struct error *err)
{
	return read_limit(order, LIMIT_CPUS, value, "", err);
}

static int read_memory(struct order *order, json_t *value, struct error *err)
{
	return read_limit(order, LIMIT_MEMORY, value, "M", err);
}

/* Either value is met: access always needs the token, and nothing is ever paused. */
static int read_moot_flag(struct order *order, json_t *value, struct error *err)
{
	return json_is_boolean(value) ? 0 : error_set(err, -EINVAL, "it must be true or false");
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
	int (*read)(struct order *order, json_t *value, struct error *err);
} fields[] = {
	{ "templateID", read_template },       { "metadata", read_metadata },
	{ "envVars", read_variables },         { "cpuCount", read_cpus },
	{ "memoryMB", read_memory },           { "secure", read_moot_flag },
	{ "autoPauseMemory", read_moot_flag }, /* means nothing without autoPause */
};

static int read_field(struct order *order, const char *name, json_t *value, struct error *err)
{
	if (json_is_null(value) || strcmp(name, "timeout") == 0 || strcmp(name, "network") == 0 ||
	    strcmp(name, "allow_internet_access") == 0)
		return 0;
	ARRAY_EACH(field, fields) {
		if (strcmp(field->name, name) != 0)
			continue;
		int r = field->read(order, value, err);
		if (r < 0)
			error_prefix(err, "%s", name);
		return r;
	}
	if (is_off(value))
		return 0;
	return error_set(err, -EINVAL, "this version of hutch does not support `%s`; leave it out",
	                 name);
}

static int read_order(struct order *order, json_t *body, struct error *err)
{
	uint64_t *lifetime_ms = &order->request.limits.of[LIMIT_TIMEOUT];
	uint64_t asked_ms = E2B_DEFAULT_TIMEOUT_MS;
	int r = e2b_read_timeout(body, &asked_ms, err);
	const char *name;
	json_t *value;

	/* Many SDKs send their default as if it had been asked for. */
	*lifetime_ms = asked_ms == E2B_DEFAULT_TIMEOUT_MS ? MIN(asked_ms, *lifetime_ms) : asked_ms;
	json_object_foreach(body, name, value) {
		if (r == 0)
			r = read_field(order, name, value, err);
	}
	if (r == 0 && !order->request.template_name)
		return error_set(err, -EINVAL, "templateID is required");
	return r
	               ?: e2b_read_network(json_object_get(body, "network"),
	                                   json_object_get(body, "allow_internet_access"),
	                                   &order->request.rules, err);
}

static void on_created(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                       const struct error *err)
{
	struct e2b_job *job = CONTAINER_OF(waiter, struct e2b_job, waiter);
	const struct sandbox_info *info = sandbox_info(sandbox);

	if (err) {
		job_fail(job, 500, "cannot create a sandbox: %s", err->text);
		return;
	}
	sandbox_set_variable(sandbox, "E2B_SANDBOX", "true");
	sandbox_set_variable(sandbox, "E2B_SANDBOX_ID", info->id);
	sandbox_set_variable(sandbox, "E2B_TEMPLATE_ID", info->template_name);
	job_reply(job, 201, e2b_describe_access(job->front, sandbox));
}

void e2b_create(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct order order = { job->front, .request.limits = *fleet_ceiling(job->front->fleet) };
	struct error err;

	buf_add(&order.metadata, SPAN("{}"));
	int r = read_order(&order, body, &err);
	order.request.env = &order.env;
	order.request.metadata = buf_string(&order.metadata);
	job->waiter.done = on_created;
	if (r == 0)
		r = sandbox_create(job->front->fleet, &order.request, &job->waiter, &err);
	if (r == -EAGAIN)
		http_add_header(job->exchange, "Retry-After", "1");
	if (r < 0)
		job_fail_with(job, &err);
	strv_done(&order.env);
	json_decref(order.request.rules);
	buf_done(&order.metadata);
}
