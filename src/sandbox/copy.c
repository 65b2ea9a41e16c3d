/* Forks and snapshots: copies of a frozen sandbox's files, and perhaps of its memory. */
#include "base/alloc.h"
#include "sandbox/record.h"
#include "sandbox/snapshot_parts.h"
#include "sandbox/task.h"

/* The disk limit is soft, so a sandbox may be somewhat over it. */
uint64_t sandbox_copy_budget(const struct sandbox *sandbox)
{
	uint64_t limit = sandbox->info.limits.of[LIMIT_DISK];

	return limit > UNLIMITED / 2 ? UNLIMITED : limit + limit / 2;
}

static int check_mode(struct sandbox *sandbox, enum copy_mode mode, struct error *err)
{
	if (mode != COPY_MEMORY)
		return 0;
	if (sandbox_check_level(sandbox, err) < 0)
		return err->code;
	if (!sandbox_can_save(sandbox))
		return error_set(
			err, -EINVAL,
			"at the level '%s', snapshots and forks copy files only; leave `memory` "
			"(the SDKs' `mode`) out, or use a sandbox at the level 'microvm' or "
			"'gvisor', which can copy memory",
			level_name(sandbox->info.level));
	if (sandbox->state == SANDBOX_PAUSED && !sandbox->has_image)
		return error_set(err, -EEXIST,
		                 "the sandbox is paused with only its files; resume it, or leave "
		                 "`memory` (the SDKs' `mode`) out");
	return 0;
}

static int hold_still(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return task->mode != COPY_FILES && sandbox_can_save(sandbox)
	               ? step_save_memory(sandbox, task, err)
	               : step_freeze(sandbox, task, err);
}

static bool takes_memory(const struct sandbox *sandbox, const struct task *task)
{
	return task->mode != COPY_FILES && (task->has_saved || sandbox->has_image);
}

/* It may have been paused, or have lost its processes, since the copy was asked for. */
static int check_memory(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return task->mode == COPY_MEMORY && !takes_memory(sandbox, task)
	               ? error_set(err, -EEXIST, "the sandbox has only its files by now")
	               : 0;
}

static void note_copy(struct sandbox *sandbox, const struct sandbox *source,
                      const struct task *task, const char *what, const char *id)
{
	if (sandbox_can_save(source))
		sandbox_note(sandbox, "%s %s, with %s", what, id,
		             takes_memory(source, task) ? "its processes" : "files only");
	else
		sandbox_note(sandbox,
		             "%s %s; at the level '%s' that copies files only, and no processes or "
		             "memory",
		             what, id, level_name(source->info.level));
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

	struct sandbox *clone = task->clones[task->clones_done];
	task->next--;
	clone->restores = takes_memory(sandbox, task);
	clone->booted_with = sandbox->booted_with;
	note_copy(sandbox, sandbox, task, "forked as", clone->info.id);
	note_copy(clone, sandbox, task, "forked from", sandbox->info.id);
	return task_tend_files(sandbox,
	                       (struct files_job){ FILES_COPY, clone->info.id, sandbox->info.id,
	                                           sandbox_copy_budget(sandbox),
	                                           .with_memory = clone->restores,
	                                           .done = on_clone_filled });
}

static int fail_clones(struct sandbox *sandbox, struct task *task, struct error *err)
{
	while (task->clones_done < task->clone_count)
		task_go_on(task->clones[task->clones_done++], AWAIT_SOURCE, &task->failure);
	return 0;
}

static task_step *const fork_steps[] = { hold_still, check_memory, fill_clones, thaw, NULL };
static task_step *const after_failed_fork[] = { fail_clones, thaw, NULL };
static const struct task_kind forking = { NULL, fork_steps, after_failed_fork };

int sandbox_fork(struct sandbox *sandbox, enum copy_mode mode, uint64_t lifetime_ms,
                 struct sandbox_waiter *waiter, struct error *err)
{
	const struct sandbox_info *info = &sandbox->info;
	struct sandbox_request request = { info->template_name,
		                           strncmp(info->metadata, OWNER_METADATA,
		                                   strlen(OWNER_METADATA)) == 0
		                                   ? "{}"
		                                   : info->metadata,
		                           info->limits,
		                           &sandbox->own_env,
		                           info->rules,
		                           .mounts = info->mounts,
		                           .lifecycle = info->lifecycle,
		                           .level = &info->level };
	struct task *task = task_last(sandbox);
	struct sandbox *clone;

	request.limits.of[LIMIT_TIMEOUT] = lifetime_ms;
	int r = sandbox_check_level(sandbox, err) ?: check_mode(sandbox, mode, err) ?: task_check_room(sandbox, err);
	if (r >= 0)
		r = sandbox_begin(sandbox->fleet, &request, AWAIT_SOURCE, waiter, &clone, err);
	if (r < 0)
		return r;
	if (!task || task->kind != &forking || task->next || task->mode != mode)
		task = task_add(sandbox, &forking, NULL);
	task->mode = task_first(clone)->mode = mode;
	task->clones = xresize(task->clones, task->clone_count + 1, sizeof(struct sandbox *));
	task->clones[task->clone_count++] = clone;
	memcpy(clone->record_id, sandbox->record_id, sizeof(clone->record_id));
	clone->files = FILES_COPIED;
	return 0;
}

static int fill_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	struct snapshot_info *info = &task->snapshot->info;

	/* Only now, as a resume that was ahead in the queue may have changed its size. */
	info->cpus = sandbox->info.limits.of[LIMIT_CPUS];
	info->memory = sandbox->info.limits.of[LIMIT_MEMORY];
	info->has_memory = takes_memory(sandbox, task);
	task->snapshot->booted_with = sandbox->booted_with;
	return task_tend_files(sandbox,
	                       (struct files_job){ FILES_COPY, task->snapshot->files_id,
	                                           sandbox->info.id, sandbox_copy_budget(sandbox),
	                                           .with_memory = info->has_memory });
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
	note_copy(sandbox, sandbox, task, "copied as the snapshot", task->snapshot->info.id);
	snapshot_enlist(TAKE_PTR(task->snapshot));
	return 0;
}

static int discard_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	snapshot_delete(TAKE_PTR(task->snapshot), NULL);
	return 0;
}

static task_step *const snapshot_steps[] = {
	hold_still,    check_memory,  fill_snapshot,   thaw,
	sync_snapshot, save_snapshot, enlist_snapshot, NULL,
};
static task_step *const after_failed_snapshot[] = { discard_snapshot, thaw, NULL };
static const struct task_kind snapshotting = { NULL, snapshot_steps, after_failed_snapshot };

int sandbox_snapshot(struct sandbox *sandbox, enum copy_mode mode, const char *name,
                     struct sandbox_waiter *waiter, char id[SANDBOX_ID_SIZE], struct error *err)
{
	struct snapshot *snapshot;
	int r = check_mode(sandbox, mode, err) ?: task_check_room(sandbox, err);

	if (r >= 0)
		r = snapshot_new(sandbox, name, &snapshot, err);
	if (r < 0)
		return r;

	struct task *task = task_add(sandbox, &snapshotting, waiter);
	task->snapshot = snapshot;
	task->mode = mode;
	memcpy(id, snapshot->info.id, SANDBOX_ID_SIZE);
	return 0;
}
