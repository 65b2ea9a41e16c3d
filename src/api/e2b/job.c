#include "api/e2b/job.h"

#include <stdarg.h>
#include <stdio.h>

#include "api/e2b/connect.h"
#include "api/e2b/ports.h"
#include "api/e2b/replay.h"
#include "base/alloc.h"
#include "base/log.h"
#include "sandbox/admission.h"

#define VARIABLES_MAX 2048
#define WARNINGS_MAX 100
#define TENANT_BODIES_MAX (256 * MIB)
/* Adding them up looks at every job, so it is done only as a body passes a multiple of this. */
#define BODY_STEP (64 * KIB)

static struct list jobs = LIST_INIT(jobs);
static size_t job_count;

struct e2b_job *job_new(const struct e2b_front *front, struct http_exchange *exchange)
{
	struct e2b_job *job = NEW(struct e2b_job);

	list_append(&jobs, &job->link);
	job_count++;
	job->front = front;
	job->exchange = exchange;
	job_read_body(job, NULL, NULL);
	return job;
}

void job_free(void *owner)
{
	struct e2b_job *job = owner;

	call_abandon(job->call);
	list_remove(&job->waiter.link);
	timer_stop(&job->keepalive);
	if (job->free_state)
		job->free_state(job->state);
	buf_done(&job->body);
	replay_forget(job->replay);
	list_remove(&job->link);
	job_count--;
	list_remove(&job->access.link);
	list_remove(&job->news.link);
	ARRAY_EACH(part, job->parts)
		free(*part);
	free(job->user);
	free(job);
}

/* Its ports may take a quarter of the connections, so this leaves a quarter for the others. */
bool job_is_one_too_many(const struct e2b_job *job)
{
	size_t most = http_connections_max() / 2, count = 0;

	if (job_count <= most || !tenants_are_several())
		return false;
	LIST_EACH(link, &jobs)
		count += CONTAINER_OF(link, struct e2b_job, link)->fleet == job->fleet;
	return count > most;
}

static size_t add_up_bodies(const struct fleet *fleet)
{
	size_t sum = 0;

	LIST_EACH(link, &jobs) {
		const struct e2b_job *job = CONTAINER_OF(link, struct e2b_job, link);

		sum += job->fleet == fleet ? buf_len(&job->body) : 0;
	}
	return sum;
}

bool job_hold(struct e2b_job *job, struct span bytes)
{
	if (buf_len(&job->body) % BODY_STEP + bytes.len >= BODY_STEP &&
	    add_up_bodies(job->fleet) + bytes.len > TENANT_BODIES_MAX) {
		job_fail(job, 429,
		         "the tenant has %lluM of JSON on its way, which is the most; send fewer "
		         "large requests at once",
		         TENANT_BODIES_MAX / MIB);
		return false;
	}
	buf_add(&job->body, bytes);
	return true;
}

void job_aim_at(struct e2b_job *job, const struct sandbox *sandbox)
{
	job->fleet = sandbox_fleet(sandbox);
	snprintf(job->sandbox_id, sizeof(job->sandbox_id), "%s", sandbox_info(sandbox)->id);
}

/* A client that has given up waiting will ask again, and must then hear how the first try went. */
static void on_client_gone(void *owner)
{
	struct e2b_job *job = owner;

	if (job->replay)
		job->exchange = NULL;
	else
		job_free(job);
}

void job_read_body(struct e2b_job *job, void (*piece)(void *job, struct span bytes),
                   void (*end)(void *job))
{
	job->ops = (struct http_exchange_ops){ piece, end, job_on_drained, on_client_gone };
	http_bind(job->exchange, &job->ops, job);
}

struct call_target job_target(struct e2b_job *job, struct sandbox *sandbox,
                              const struct call_ops *ops)
{
	return (struct call_target){ sandbox, job->user, ops, job, &job->call };
}

static void dismiss_stranger(struct e2b_job *job)
{
	if (!job->fleet && !job->key_id.text[0])
		http_dismiss(job->exchange);
}

void job_reply_text(struct e2b_job *job, int status, struct span json)
{
	dismiss_stranger(job);
	replay_record(TAKE_PTR(job->replay), status, json);
	if (job->exchange && (status == 429 || status == 503))
		http_add_header(job->exchange, "Retry-After", status == 429 ? "1" : "2");
	if (job->exchange)
		http_respond(job->exchange, status, json.len > 0 ? "application/json" : NULL, json);
	job_free(job);
}

void job_reply(struct e2b_job *job, int status, json_t *body)
{
	AUTO_BUF struct buf text = { 0 };

	if (body)
		json_add(&text, body);
	json_decref(body);
	job_reply_text(job, status, buf_span(&text));
}

void job_end_stream(struct e2b_job *job)
{
	http_end(job->exchange);
	job_free(job);
}

void job_fail(struct e2b_job *job, int status, const char *format, ...)
{
	AUTO_BUF struct buf last_frame = { 0 };
	char message[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	if (job->dialect == DIALECT_RPC) {
		job_reply(job, status, connect_error(status, message));
	} else if (job->dialect == DIALECT_RPC_STREAM) {
		dismiss_stranger(job);
		connect_add_end(&last_frame, connect_error(status, message));
		job_stream(job, CONNECT_STREAM_TYPE, buf_span(&last_frame));
		job_end_stream(job);
	} else if (job->streaming) {
		http_abort(job->exchange);
		job_free(job);
	} else {
		job_reply(job, status,
		          json_pack("{s:i, s:o}", "code", status, "message",
		                    json_text(span_of(message))));
	}
}

/* Ending one job may end others, so they are first set apart. */
static void fail_all(struct list *doomed, int status, const char *message)
{
	while (!list_empty(doomed)) {
		struct e2b_job *job = CONTAINER_OF(list_shift(doomed), struct e2b_job, link);

		/* What it began may yet happen, so its key must not begin that again. */
		if (job->replay)
			replay_record(
				TAKE_PTR(job->replay), 422,
				SPAN("{\"code\":422,\"error_code\":\"idempotency_outcome_unknown\","
			             "\"message\":\"the first request was cut short\"}"));
		job_fail(job, status, "%s", message);
	}
}

void e2b_evict(const struct fleet *fleet)
{
	struct list doomed = LIST_INIT(doomed);

	LIST_EACH(link, &jobs) {
		if (CONTAINER_OF(link, struct e2b_job, link)->fleet == fleet) {
			list_remove(link);
			list_append(&doomed, link);
		}
	}
	e2b_end_visits(fleet);
	if (fleet_tenant(fleet)->locked_out)
		fail_all(&doomed, 401, "the tenant's last API key has been revoked");
	else
		fail_all(&doomed, 503, "the server is stopping, or taking up a new policy");
}

void e2b_drop_revoked(struct access *access)
{
	struct list doomed = LIST_INIT(doomed);

	LIST_EACH(link, &jobs) {
		const struct key_id *id = &CONTAINER_OF(link, struct e2b_job, link)->key_id;

		if (id->text[0] && !access_find_holder(access, id)) {
			list_remove(link);
			list_append(&doomed, link);
		}
	}
	fail_all(&doomed, 401, "the API key has been revoked");
}

size_t e2b_count_jobs(void)
{
	return job_count;
}

void e2b_done(void)
{
	replay_forget_all();
}

int job_status_of(int code)
{
	static const struct {
		int code, status;
	} statuses[] = {
		{ ENOENT, 404 },
		{ ENOTDIR, 400 },
		{ EISDIR, 400 },
		{ EINVAL, 400 },
		{ ERANGE, 400 },
		{ EBADMSG, 400 },
		{ ELOOP, 400 },
		{ ENAMETOOLONG, 400 },
		{ EACCES, 403 },
		{ EPERM, 403 },
		{ EROFS, 403 },
		{ E2BIG, 413 },
		{ EBUSY, 429 },
		{ EAGAIN, 429 },
		{ EMFILE, 503 },
		{ ENFILE, 503 },
		{ ENOTSUP, 501 },
		{ ETIMEDOUT, 504 },
		{ ENOSPC, 507 },
		{ EDQUOT, 507 },
		{ EFBIG, 507 },
		{ EEXIST, 409 },
		{ -HOST_IS_FULL, 503 },
		{ ETXTBSY, 409 },
		{ -KUBE_UNAVAILABLE, 503 },
	};

	ARRAY_EACH(known, statuses) {
		if (known->code == -code)
			return known->status;
	}
	return 500;
}

void job_fail_with(struct e2b_job *job, const struct error *err)
{
	job_fail(job, job_status_of(err->code), "%s", err->text);
}

/* The SDKs know this answer by its status and its words. */
void job_fail_sandbox_gone(struct e2b_job *job)
{
	job_reply(job, 502,
	          json_pack("{s:i, s:s, s:o}", "code", 502, "message", "The sandbox was not found",
	                    "sandboxId", json_text(span_of(job->sandbox_id))));
}

void job_fail_call(struct e2b_job *job, const struct call_end *end)
{
	const char *text = end->error.text;

	if (end->failure == CALL_SANDBOX_GONE && !job->streaming)
		job_fail_sandbox_gone(job);
	else if (end->failure == CALL_SANDBOX_GONE)
		job_fail(job, 502, "The sandbox was not found: %s", text);
	else if (end->failure == CALL_NO_SUCH_USER || end->failure == CALL_BAD_CWD)
		job_fail(job, end->failure == CALL_BAD_CWD ? 400 : 401, "%s", text);
	else if (end->limit_hit)
		job_fail(job, job_status_of(end->error.code), "%s: %s", text, end->limit_hit);
	else
		job_fail_with(job, &end->error);
}

static void on_quiet(struct timer *timer)
{
	struct e2b_job *job = CONTAINER_OF(timer, struct e2b_job, keepalive);

	if (!http_congested(job->exchange))
		http_write(job->exchange, job->keepalive_bytes);
	timer_start(timer, job->keepalive_ms, on_quiet);
}

void job_keep_alive(struct e2b_job *job, uint64_t interval_ms, struct span bytes)
{
	job->keepalive_ms = interval_ms;
	job->keepalive_bytes = bytes;
	timer_start(&job->keepalive, interval_ms, on_quiet);
}

void job_stream(struct e2b_job *job, const char *type, struct span bytes)
{
	if (!TAKE(job->streaming, true))
		http_begin(job->exchange, 200, type);
	http_write(job->exchange, bytes);
	if (job->call && http_congested(job->exchange))
		call_pause_output(job->call, true);
	if (job->keepalive_ms)
		timer_start(&job->keepalive, job->keepalive_ms, on_quiet);
}

void job_on_drained(void *owner)
{
	struct e2b_job *job = owner;

	if (job->call)
		call_pause_output(job->call, false);
}

/* Once for each name, since a client sends the same variables again and again. */
static void warn_of_credential(const char *name, const char *assignment)
{
	static struct strv warned;

	if (warned.count == WARNINGS_MAX || !looks_like_credential(assignment) ||
	    strv_has(&warned, name))
		return;
	strv_add(&warned, name);
	log_line("a client's variable %.100s looks like a credential, which the sandbox can then "
	         "read; `hutch serve --secret`, or a stored secret in a network rule, lets it be "
	         "used unseen",
	         name);
}

int json_to_env(json_t *object, const char *what, struct strv *out, struct error *err)
{
	const char *name;
	json_t *value;

	if (!object || json_is_null(object))
		return 0;
	if (!json_is_object(object) || json_object_size(object) > VARIABLES_MAX)
		return error_set(err, -EINVAL, "%s must be an object of at most %d strings", what,
		                 VARIABLES_MAX);
	json_object_foreach(object, name, value) {
		if (!*name || strchr(name, '=') || !json_is_string(value) ||
		    span_has(json_span(value), '\0'))
			return error_set(err, -EINVAL,
			                 "%s: '%s' must be a name without '=', set to a string "
			                 "without NUL",
			                 what, name);
		strv_push(out, xformat("%s=%s", name, json_string_value(value)));
		warn_of_credential(name, out->items[out->count - 1]);
	}
	return 0;
}

int json_optional_string(json_t *object, const char *key, const char **out, struct error *err)
{
	json_t *value = json_object_get(object, key);

	*out = json_string_value(value);
	if (value && !json_is_null(value) && (!*out || span_has(json_span(value), '\0')))
		return error_set(err, -EINVAL, "%s must be a string without NUL", key);
	return 0;
}
