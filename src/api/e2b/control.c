/* The control plane's routes for a sandbox's life: its end, its pauses and its time. */
#include "api/e2b/handlers.h"
#include "api/e2b/options.h"

#define REFRESH_MS 15000

static void get_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	job_reply(job, 200, e2b_describe_in_detail(job->front, sandbox));
}

static void on_done(struct sandbox_waiter *waiter, struct sandbox *sandbox, const struct error *err)
{
	struct e2b_job *job = CONTAINER_OF(waiter, struct e2b_job, waiter);

	if (err)
		job_fail_with(job, err);
	else
		job_reply(job, 204, NULL);
}

struct sandbox_waiter *e2b_reply_when_done(struct e2b_job *job)
{
	job->waiter.done = on_done;
	return &job->waiter;
}

void e2b_reply_when_saved(struct e2b_job *job, struct sandbox *sandbox)
{
	struct error err;

	if (sandbox_save(sandbox, e2b_reply_when_done(job), &err) < 0)
		job_fail_with(job, &err);
}

static void kill_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	sandbox_kill(sandbox, e2b_reply_when_done(job));
}

static int check_running(const struct sandbox *sandbox, struct error *err)
{
	return sandbox_is_paused(sandbox)
	               ? error_set(err, -EEXIST,
	                           "the sandbox is paused; connect to it, with a timeout")
	               : 0;
}

static void set_timeout(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct error err = { -EINVAL, "timeout is required" };
	uint64_t lifetime_ms = UNLIMITED;

	if (E2B_ALLOW_FIELDS(body, &err, "timeout") < 0 ||
	    e2b_read_seconds(body, "timeout", &lifetime_ms, &err) < 0 || lifetime_ms == UNLIMITED ||
	    check_running(sandbox, &err) < 0 ||
	    sandbox_set_lifetime(sandbox, lifetime_ms, &err) < 0)
		job_fail_with(job, &err);
	else
		e2b_reply_when_saved(job, sandbox);
}

static void refresh(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	uint64_t lifetime_ms = REFRESH_MS;
	struct error err;

	if (E2B_ALLOW_FIELDS(body, &err, "duration") < 0 ||
	    e2b_read_seconds(body, "duration", &lifetime_ms, &err) < 0 ||
	    check_running(sandbox, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	sandbox_prolong(sandbox, MAX(lifetime_ms, REFRESH_MS));
	e2b_reply_when_saved(job, sandbox);
}

static void set_retention(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct sandbox_lifecycle lifecycle = sandbox_info(sandbox)->lifecycle;
	struct error err = { -EINVAL, "pausedRetentionSeconds is required, and may be null" };

	lifecycle.retention_ms = 0;
	if (E2B_ALLOW_FIELDS(body, &err, "pausedRetentionSeconds") < 0 ||
	    !json_object_get(body, "pausedRetentionSeconds") ||
	    e2b_read_retention(body, &lifecycle.retention_ms, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	sandbox_set_lifecycle(sandbox, &lifecycle);
	e2b_reply_when_saved(job, sandbox);
}

static void pause_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	bool keeps_memory = true, is_strict = false;
	struct error err = { -EINVAL, "hutch does not question the agent before a pause; leave "
		                      "`requireHealthyGuest` (the SDKs' `strict`) out" };

	if (E2B_ALLOW_FIELDS(body, &err, "memory", "requireHealthyGuest") < 0 ||
	    e2b_read_flag(body, "memory", &keeps_memory, &err) < 0 ||
	    e2b_read_flag(body, "requireHealthyGuest", &is_strict, &err) < 0 || is_strict ||
	    sandbox_pause(sandbox, keeps_memory, e2b_reply_when_done(job), &err) < 0)
		job_fail_with(job, &err);
}

static void answer_with_access(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                               const struct error *err, int status)
{
	struct e2b_job *job = CONTAINER_OF(waiter, struct e2b_job, waiter);

	if (err)
		job_fail_with(job, err);
	else
		job_reply(job, status, e2b_describe_access(job->front, sandbox));
}

static void on_connected(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                         const struct error *err)
{
	answer_with_access(waiter, sandbox, err, 200);
}

static void on_resumed(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                       const struct error *err)
{
	answer_with_access(waiter, sandbox, err, 201);
}

/* A size that is the sandbox's own, as E2B's whole numbers have it, asks for no change. */
static int read_size(const struct sandbox *sandbox, json_t *body, const char *name,
                     enum limit limit, uint64_t unit, struct sandbox_resumption *how,
                     struct error *err)
{
	uint64_t *value = &how->limits.of[limit];
	int r = e2b_read_number(body, name, limit == LIMIT_MEMORY ? 16 : 1, INT32_MAX, unit, value,
	                        err);

	if (!sandbox_is_paused(sandbox) ||
	    *value / unit == (uint64_t)e2b_limit_in(sandbox, limit, unit))
		*value = 0;
	return r;
}

static int resume(struct e2b_job *job, struct sandbox *sandbox, json_t *body, struct error *err)
{
	struct sandbox_resumption how = { E2B_DEFAULT_TIMEOUT_MS };
	bool keeps_memory = true;
	int r;

	if ((r = e2b_read_seconds(body, "timeout", &how.lifetime_ms, err)) < 0 ||
	    (r = e2b_read_flag(body, "memory", &keeps_memory, err)) < 0 ||
	    (r = read_size(sandbox, body, "cpuCount", LIMIT_CPUS, 1000, &how, err)) < 0 ||
	    (r = read_size(sandbox, body, "memoryMB", LIMIT_MEMORY, MIB, &how, err)) < 0)
		return r;
	how.from_files = !keeps_memory;
	job->waiter.done = sandbox_is_paused(sandbox) ? on_resumed : on_connected;
	return sandbox_resume(sandbox, &how, &job->waiter, err);
}

static void connect_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct error err;

	if (E2B_ALLOW_FIELDS(body, &err, "timeout", "memory", "cpuCount", "memoryMB") < 0 ||
	    resume(job, sandbox, body, &err) < 0)
		job_fail_with(job, &err);
}

static void resume_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct sandbox_lifecycle lifecycle = sandbox_info(sandbox)->lifecycle;
	struct error err = { -EEXIST, "the sandbox is running already" };

	if (E2B_ALLOW_FIELDS(body, &err, "timeout", "memory", "cpuCount", "memoryMB", "autoPause") <
	            0 ||
	    e2b_read_flag(body, "autoPause", &lifecycle.pauses, &err) < 0 ||
	    !sandbox_is_paused(sandbox) || resume(job, sandbox, body, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	lifecycle.wakes &= lifecycle.pauses;
	sandbox_set_lifecycle(sandbox, &lifecycle);
}

const struct route e2b_sandbox_routes[] = {
	{ CONTROL, "POST", "/sandboxes", e2b_create, DIALECT_REST, MIB, ROUTE_IDEMPOTENT },
	{ CONTROL, "POST", "/v2/sandboxes", e2b_create, DIALECT_REST, MIB, ROUTE_IDEMPOTENT },
	{ CONTROL, "GET", "/sandboxes/*", get_sandbox, DIALECT_REST, 0, ROUTE_DASHBOARD },
	{ CONTROL, "DELETE", "/sandboxes/*", kill_sandbox, DIALECT_REST, 0, ROUTE_DASHBOARD },
	{ CONTROL, "POST", "/sandboxes/*/timeout", set_timeout, DIALECT_REST, MIB },
	{ CONTROL, "POST", "/sandboxes/*/refreshes", refresh, DIALECT_REST, MIB },
	{ CONTROL, "PUT", "/sandboxes/*/paused-retention", set_retention, DIALECT_REST, MIB },
	{ CONTROL, "POST", "/sandboxes/*/pause", pause_sandbox, DIALECT_REST, MIB,
	  ROUTE_DASHBOARD },
	{ CONTROL, "POST", "/sandboxes/*/resume", resume_sandbox, DIALECT_REST, MIB,
	  ROUTE_DASHBOARD },
	{ CONTROL, "POST", "/sandboxes/*/connect", connect_sandbox, DIALECT_REST, MIB },
	{ CONTROL, "POST", "/v2/sandboxes/*/connect", connect_sandbox, DIALECT_REST, MIB },
	{ 0 },
};
