#include "base/alloc.h"
#include "base/log.h"
#include "cluster/records.h"
#include "sandbox/record.h"
#include "sandbox/shared.h"

#define CONFLICTS_MAX 16
/* A private store's sandboxes have nobody to come back for them if their server is killed. */
#define PRIVATE_REST_MS (24 * 3600000ULL)

json_t *shared_read(struct fleet *fleet, const char *id, struct buf *sealed)
{
	json_t *record = NULL;
	struct error err;

	if (records_read(fleet->isolation, id, sealed) &&
	    record_open(fleet, id, buf_span(sealed), &record, &err) < 0)
		log_line("%s", err.text);
	return record;
}

/* Without what is only about one host's disk and processes. */
static json_t *describe(const struct sandbox *sandbox)
{
	static const char *const local[] = { "epoch", "has_rested", "is_dirty", "is_intact" };
	json_t *record = sandbox_to_record(sandbox);

	ARRAY_EACH(key, local)
		json_object_del(record, *key);
	return record;
}

static void take(struct sandbox *sandbox, json_t *record)
{
	AUTO_JSON json_t *former_rules = json_incref(sandbox->info.rules);

	sandbox_take_record(sandbox, record);
	if (sandbox->machine_state == MACHINE_UP && former_rules != sandbox->info.rules &&
	    !json_equal(former_rules, sandbox->info.rules)) {
		AUTO_JSON json_t *expanded = sandbox_expanded_rules(sandbox);

		cluster_follow_rules(sandbox->machine, expanded);
	}
	if (sandbox->state == SANDBOX_RUNNING || sandbox->state == SANDBOX_PAUSED)
		sandbox_watch_deadline(sandbox);
}

void shared_take_latest(struct sandbox *sandbox)
{
	AUTO_BUF struct buf sealed = { 0 };
	AUTO_JSON json_t *theirs = shared_read(sandbox->fleet, sandbox->info.id, &sealed);
	const char *key;
	json_t *value;

	if (!theirs || span_equal(buf_span(&sealed), buf_span(&sandbox->sealed)))
		return;

	AUTO_JSON json_t *ours = describe(sandbox), *merged = json_copy(theirs);
	json_object_del(ours, "notes");
	json_object_foreach(ours, key, value) {
		if (sandbox->stored && !json_equal(value, json_object_get(sandbox->stored, key)))
			json_object_set(merged, key, value);
	}
	take(sandbox, merged);
	json_decref(TAKE(sandbox->stored, json_incref(theirs)));
	buf_done(&sandbox->sealed);
	sandbox->sealed = TAKE(sealed, (struct buf){ 0 });
}

static void revert(struct sandbox *sandbox, const struct error *err)
{
	take(sandbox, sandbox->stored);
	LIST_EACH(link, &sandbox->tasks) {
		struct task *task = CONTAINER_OF(link, struct task, link);

		if (task->kind == &shared_saving && !task->next)
			waiters_wake(&task->waiters, sandbox, err);
	}
}

static void on_written(void *owner, const struct error *err)
{
	static const struct error busy = { -EAGAIN, "the sandbox keeps being changed; try again" };
	struct sandbox *sandbox = owner;
	struct task *task = task_first(sandbox);

	/* Or a field that has meanwhile been changed back would pass for unchanged. */
	if (!err && sandbox->stored)
		json_object_update(sandbox->stored, sandbox->proposed);
	if (err && err->code == KUBE_CONFLICT && sandbox->stored &&
	    task->conflicts++ < CONFLICTS_MAX) {
		task->next = task->kind->steps;
		err = NULL;
	}
	if (err && err->code == KUBE_CONFLICT)
		err = &busy;
	if (err && sandbox->stored)
		revert(sandbox, err);
	shared_take_latest(sandbox);
	task_go_on(sandbox, AWAIT_STORE, err);
}

/* For when no server is left to end it. The cluster can delete a sandbox, but not pause one. */
static uint64_t shutdown_of(const struct fleet *fleet, json_t *record)
{
	uint64_t ends_ms = record_number(record, "ends_ms");
	uint64_t rest_ms = record_number(record, "retention_ms")
	                           ?: fleet->lasts ? 0
	                                           : PRIVATE_REST_MS;

	if (!json_is_true(json_object_get(record, "rests")) &&
	    !json_is_true(json_object_get(record, "pauses")))
		return ends_ms;
	return rest_ms ? ends_ms + rest_ms : 0;
}

int shared_propose(struct sandbox *sandbox, json_t *changes, const char *note, struct error *err)
{
	/* What a newer server has added stays. */
	AUTO_JSON json_t *record = json_copy(sandbox->stored) ?: json_object();
	AUTO_BUF struct buf sealed = { 0 };

	json_decref(TAKE(sandbox->proposed, describe(sandbox)));
	json_object_update(record, sandbox->proposed);
	json_object_update_new(record, changes);
	if (note)
		json_array_append_new(json_object_get(record, "notes"),
		                      json_pack("[I, s]", (json_int_t)clock_unix_ms(), note));
	if (record_seal(sandbox->fleet, sandbox->info.id, record, &sealed, err) < 0)
		return err->code;
	records_write(sandbox->fleet->isolation,
	              &(struct record_change){
			      sandbox->info.id, buf_span(&sealed), buf_span(&sandbox->sealed),
			      json_is_true(json_object_get(record, "rests")),
			      shutdown_of(sandbox->fleet, record), on_written, sandbox });
	return task_await(sandbox, AWAIT_STORE);
}
