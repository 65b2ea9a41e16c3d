/* Forks and snapshots. */
#include <inttypes.h>

#include "api/e2b/handlers.h"
#include "api/e2b/options.h"
#include "base/alloc.h"
#include "sandbox/snapshots.h"
#include "sandbox/tenants.h"

#define FORKS_MAX 20
#define PAGE_MAX 100

struct forking {
	struct e2b_job *job;
	json_t *results;
	size_t waiting;
	struct fork {
		struct forking *forking;
		struct sandbox_waiter waiter;
	} forks[FORKS_MAX];
};

/* The SDKs send nothing unless their caller has chosen. */
static int read_mode(json_t *body, enum copy_mode *out, struct error *err)
{
	bool wants_memory = false;
	int r = e2b_read_flag(body, "memory", &wants_memory, err);

	*out = !json_is_boolean(json_object_get(body, "memory")) ? COPY_WHAT_IT_CAN
	       : wants_memory                                    ? COPY_MEMORY
	                                                         : COPY_FILES;
	return r;
}

static void forking_free(void *state)
{
	struct forking *forking = state;

	ARRAY_EACH(fork, forking->forks)
		list_remove(&fork->waiter.link);
	json_decref(forking->results);
	free(forking);
}

static json_t *describe_failure(const struct error *err)
{
	return json_pack("{s:{s:i, s:o}}", "error", "code", job_status_of(err->code), "message",
	                 json_text(span_of(err->text)));
}

static void on_forked(struct sandbox_waiter *waiter, struct sandbox *clone, const struct error *err)
{
	struct forking *forking = CONTAINER_OF(waiter, struct fork, waiter)->forking;

	json_array_append_new(forking->results,
	                      err ? describe_failure(err)
	                          : json_pack("{s:o}", "sandbox",
	                                      e2b_describe_access(forking->job->front, clone)));
	if (--forking->waiting == 0)
		job_reply(forking->job, 201, json_incref(forking->results));
}

static void fork_sandbox(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	uint64_t count = 1, lifetime_ms;
	enum copy_mode mode;
	struct error err;

	if (E2B_ALLOW_FIELDS(body, &err, "count", "timeout", "memory") < 0 ||
	    e2b_read_number(body, "count", 1, FORKS_MAX, 1, &count, &err) < 0 ||
	    e2b_read_first_lifetime(body, fleet_ceiling(job->fleet)->of[LIMIT_TIMEOUT],
	                            &lifetime_ms, &err) < 0 ||
	    read_mode(body, &mode, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	struct forking *forking = job->state = NEW(struct forking);
	job->free_state = forking_free;
	forking->job = job;
	forking->results = json_array();
	for (struct fork *fork = forking->forks; fork < forking->forks + count; fork++) {
		*fork = (struct fork){ forking, { .done = on_forked } };
		if (sandbox_fork(sandbox, mode, lifetime_ms, &fork->waiter, &err) == 0)
			forking->waiting++;
		else
			json_array_append_new(forking->results, describe_failure(&err));
	}
	if (forking->waiting == 0)
		job_fail_with(job, &err);
}

static json_t *describe_snapshot(const struct fleet *fleet, const struct snapshot *snapshot)
{
	const struct snapshot_info *info = snapshot_info(snapshot);
	AUTO_FREE char *id = info->name ? xformat("%s/%s", fleet_tenant(fleet)->name, info->name)
	                                : xformat("%s:" SNAPSHOT_DEFAULT_TAG, info->id);

	return json_pack("{s:s, s:[s*]}", "snapshotID", id, "names", info->name ? id : NULL);
}

static void on_snapshot_taken(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                              const struct error *err)
{
	struct e2b_job *job = CONTAINER_OF(waiter, struct e2b_job, waiter);

	if (err)
		job_fail_with(job, err);
	else
		job_reply(
			job, 201,
			describe_snapshot(job->fleet, fleet_find_snapshot(job->fleet, job->state)));
}

static void take_snapshot(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const char *name;
	enum copy_mode mode;
	struct error err;

	job->state = xalloc(SANDBOX_ID_SIZE);
	job->free_state = free;
	job->waiter.done = on_snapshot_taken;
	if (E2B_ALLOW_FIELDS(body, &err, "name", "memory") < 0 ||
	    json_optional_string(body, "name", &name, &err) < 0 ||
	    read_mode(body, &mode, &err) < 0 ||
	    sandbox_snapshot(sandbox, mode, name, &job->waiter, job->state, &err) < 0)
		job_fail_with(job, &err);
}

/* A page runs from the newest snapshot whose serial is below `before`. */
static void list_snapshots(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct span query = http_request(job->exchange)->query;
	AUTO_FREE char *source = NULL, *name = NULL;
	uint64_t limit = PAGE_MAX, before = UINT64_MAX;
	struct error err;

	if (E2B_ALLOW_PARAMETERS(query, &err, "sandboxID", "name", "limit", "nextToken") < 0 ||
	    e2b_query_text(query, "sandboxID", &source, &err) < 0 ||
	    e2b_query_text(query, "name", &name, &err) < 0 ||
	    e2b_query_number(query, "limit", 1, PAGE_MAX, &limit, &err) < 0 ||
	    e2b_query_number(query, "nextToken", 0, UINT64_MAX, &before, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	json_t *list = json_array();
	for (struct snapshot *snapshot = NULL;
	     (snapshot = fleet_next_snapshot(job->fleet, snapshot));) {
		const struct snapshot_info *info = snapshot_info(snapshot);

		if (info->serial >= before || (source && strcmp(source, info->sandbox_id) != 0) ||
		    (name && !snapshot_goes_by(snapshot, name)))
			continue;
		if (json_array_size(list) == limit) {
			AUTO_FREE char *token = xformat("%" PRIu64, before);

			http_add_header(job->exchange, "X-Next-Token", token);
			break;
		}
		json_array_append_new(list, describe_snapshot(job->fleet, snapshot));
		before = info->serial;
	}
	job_reply(job, 200, list);
}

bool e2b_delete_snapshot(struct e2b_job *job, const char *name)
{
	struct snapshot *snapshot = fleet_find_snapshot(job->fleet, name);

	if (snapshot)
		snapshot_delete(snapshot, e2b_reply_when_done(job));
	return snapshot != NULL;
}

const struct route e2b_copy_routes[] = {
	{ CONTROL, "POST", "/sandboxes/*/fork", fork_sandbox, DIALECT_REST, MIB, ROUTE_IDEMPOTENT },
	{ CONTROL, "POST", "/sandboxes/*/snapshots", take_snapshot, DIALECT_REST, MIB,
	  ROUTE_IDEMPOTENT },
	{ CONTROL, "GET", "/snapshots", list_snapshots, DIALECT_REST, 0 },
	{ 0 },
};
