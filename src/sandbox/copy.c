/* Forks and snapshots: copies of a sandbox's files, made while it is frozen. */
#include "base/alloc.h"
#include "sandbox/record.h"
#include "sandbox/snapshot_parts.h"
#include "sandbox/task.h"

#define FILES_ONLY "at the level '%s' that copies files only, and no processes or memory"

/* The disk limit is soft, so a sandbox may be somewhat over it. */
uint64_t sandbox_copy_budget(const struct sandbox *sandbox)
{
	uint64_t limit = sandbox->info.limits.of[LIMIT_DISK];

	return limit > UNLIMITED / 2 ? UNLIMITED : limit + limit / 2;
}

static int thaw(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return sandbox->state == SANDBOX_RUNNING ? sandbox_reconnect(sandbox, err) : 0;
}

/* One clone's failure is not the others'. */
static void on_clone_filled(struct files_job *job, const struct error *err)
{
	struct sandbox *sandbox = CONTAINER_OF(job, struct sandbox, files_job);
	struct task *task = task_first(sandbox);

	task_go_on(task->clones[task->clones_done++], AWAIT_SOURCE, err);
	task_go_on(sandbox, AWAIT_FILES, NULL);
}

static int fill_clones(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (task->clones_done == task->clone_count)
		return 0;
	task->next--;
	return task_tend_files(
		sandbox, (struct files_job){ FILES_COPY, task->clones[task->clones_done]->info.id,
	                                     sandbox->info.id, sandbox_copy_budget(sandbox),
	                                     .done = on_clone_filled });
}

static int fail_clones(struct sandbox *sandbox, struct task *task, struct error *err)
{
	while (task->clones_done < task->clone_count)
		task_go_on(task->clones[task->clones_done++], AWAIT_SOURCE, &task->failure);
	return 0;
}

static task_step *const fork_steps[] = { step_freeze, fill_clones, thaw, NULL };
static task_step *const after_failed_fork[] = { fail_clones, thaw, NULL };
static const struct task_kind forking = { NULL, fork_steps, after_failed_fork };

int sandbox_fork(struct sandbox *sandbox, uint64_t lifetime_ms, struct sandbox_waiter *waiter,
                 struct error *err)
{
	const struct sandbox_info *info = &sandbox->info;
	const char *level = fleet_protections(sandbox->fleet)->level;
	struct sandbox_request request = {
		info->template_name,         info->metadata, info->limits,
		&sandbox->own_env,           info->rules,    .mounts = info->mounts,
		.lifecycle = info->lifecycle
	};
	struct task *task = task_last(sandbox);
	struct sandbox *clone;

	request.limits.of[LIMIT_TIMEOUT] = lifetime_ms;
	int r = task_check_room(sandbox, err);
	if (r >= 0)
		r = sandbox_begin(sandbox->fleet, &request, AWAIT_SOURCE, waiter, &clone, err);
	if (r < 0)
		return r;
	if (!task || task->kind != &forking || task->next)
		task = task_add(sandbox, &forking, NULL);
	task->clones = xresize(task->clones, task->clone_count + 1, sizeof(struct sandbox *));
	task->clones[task->clone_count++] = clone;
	memcpy(clone->record_id, sandbox->record_id, sizeof(clone->record_id));
	clone->files = FILES_COPIED;
	sandbox_note(sandbox, "forked as %s; " FILES_ONLY, clone->info.id, level);
	sandbox_note(clone, "forked from %s; " FILES_ONLY, info->id, level);
	return 0;
}

static int fill_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return task_tend_files(sandbox, (struct files_job){ FILES_COPY, task->snapshot->files_id,
	                                                    sandbox->info.id,
	                                                    sandbox_copy_budget(sandbox) });
}

static int sync_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return sandbox->fleet->lasts
	               ? task_tend_files(sandbox,
	                                 (struct files_job){ FILES_SYNC, task->snapshot->files_id })
	               : 0;
}

static int save_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	struct snapshot *snapshot = task->snapshot;

	snapshot->info.serial = ++sandbox->fleet->last_serial;
	if (!sandbox->fleet->lasts)
		return 0;

	AUTO_JSON json_t *record = snapshot_to_record(snapshot);
	const struct store_change change = { TABLE_SNAPSHOTS, snapshot->info.id, true,
		                             task_on_stored, sandbox };
	return record_put(sandbox->fleet, &change, record, err) ?: task_await(sandbox, AWAIT_STORE);
}

static int enlist_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox_note(sandbox, "the snapshot %s was taken; " FILES_ONLY, task->snapshot->info.id,
	             fleet_protections(sandbox->fleet)->level);
	snapshot_enlist(TAKE_PTR(task->snapshot));
	return 0;
}

static int discard_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	snapshot_delete(TAKE_PTR(task->snapshot), NULL);
	return 0;
}

static task_step *const snapshot_steps[] = {
	step_freeze, fill_snapshot, thaw, sync_snapshot, save_snapshot, enlist_snapshot, NULL,
};
static task_step *const after_failed_snapshot[] = { discard_snapshot, thaw, NULL };
static const struct task_kind snapshotting = { NULL, snapshot_steps, after_failed_snapshot };

int sandbox_snapshot(struct sandbox *sandbox, const char *name, struct sandbox_waiter *waiter,
                     char id[SANDBOX_ID_SIZE], struct error *err)
{
	struct snapshot *snapshot;
	int r = task_check_room(sandbox, err);

	if (r >= 0)
		r = snapshot_new(sandbox, name, &snapshot, err);
	if (r < 0)
		return r;
	task_add(sandbox, &snapshotting, waiter)->snapshot = snapshot;
	memcpy(id, snapshot->info.id, SANDBOX_ID_SIZE);
	return 0;
}
