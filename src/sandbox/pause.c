/*
 * Pausing and resuming. A sandbox's writes are not synced as it runs, so its record says whether
 * its files are dirty; dirty ones are sure to be whole only until the host goes down. At every
 * point here the record is one from which a later server loses nothing.
 *
 * A level either keeps a paused sandbox's processes frozen, or saves its memory as an image among
 * its files and ends them. An image is good only with the very files that it was saved with, so the
 * record gives it up before a machine may touch those.
 */
#include "sandbox/admission.h"
#include "sandbox/shared.h"

/* The least that a sandbox runs for once traffic has woken it. */
#define WAKE_FOR_MS 300000

static int sync_files(struct sandbox *sandbox, struct task *task, struct error *err)
{
	AUTO_STRV struct strv volumes = { 0 };

	if (!sandbox->is_dirty || !sandbox->fleet->lasts || sandbox->state == SANDBOX_STOPPING)
		return 0;
	sandbox_list_mounts(sandbox, "id", &volumes);
	return task_tend_files(
		sandbox, (struct files_job){ FILES_SYNC, sandbox->info.id, .volumes = &volumes });
}

static void mark_resting(struct sandbox *sandbox)
{
	uint64_t now_ms = clock_unix_ms();

	sandbox->has_rested = true;
	if (!TAKE(sandbox->rests, true))
		sandbox->info.ends_ms = MIN(sandbox->info.ends_ms, now_ms);
}

static int save_clean(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (!TAKE(sandbox->is_dirty, false))
		return 0;
	mark_resting(sandbox);
	sandbox_note(sandbox, "paused, with %s",
	             sandbox->is_intact   ? "its processes frozen"
	             : sandbox->has_image ? "its memory on disk"
	                                  : "only its files");
	return task_save(sandbox, true, err);
}

static int rest(struct sandbox *sandbox, struct task *task, struct error *err)
{
	mark_resting(sandbox);
	sandbox_become(sandbox, SANDBOX_PAUSED);
	sandbox_cut_off(sandbox);
	sandbox_watch_deadline(sandbox);
	return 0;
}

/* Before its processes go, or it would be taken for a running sandbox that has ended. */
static int save_as_ended(struct sandbox *sandbox, struct task *task, struct error *err)
{
	mark_resting(sandbox);
	sandbox->is_intact = false;
	sandbox->files_only |= task->drops_memory && !task->is_forced;
	return task_save(sandbox, !sandbox->is_dirty, err);
}

static int halt_unless_intact(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (!sandbox->is_intact)
		sandbox_halt(sandbox);
	return 0;
}

/* A kernel of its own may not have written all to its disk yet. */
static int flush(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (!level_has_own_kernel(sandbox->info.level) || sandbox->machine_state != MACHINE_UP)
		return 0;
	sandbox->fleet->isolation->ops->stir(sandbox->machine);
	return step_freeze(sandbox, task, err);
}

static int note_image(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox->has_image |= task->has_saved;
	return 0;
}

static task_step *const frozen[] = { step_freeze, sync_files, save_clean, rest, NULL };
static task_step *const with_image[] = {
	step_save_memory,
	note_image,
	save_as_ended,
	halt_unless_intact,
	step_await_stop,
	sync_files,
	save_clean,
	rest,
	NULL,
};
static task_step *const without_memory[] = {
	flush, save_as_ended, halt_unless_intact, step_await_stop, sync_files, save_clean,
	rest,  NULL,
};

static int check_pause(struct sandbox *sandbox, struct task *task, struct error *err)
{
	bool is_running = sandbox->state == SANDBOX_RUNNING;

	if (task->is_due && (!is_running || sandbox->info.ends_ms > clock_unix_ms() + 1)) {
		task->next = no_steps;
		sandbox_watch_deadline(sandbox);
		return 0;
	}
	if (!is_running && !task->is_forced)
		return error_set(err, -EEXIST, "the sandbox is paused already");
	if (!task->is_due && !task->is_forced && admit_pause(sandbox, err) < 0)
		return err->code;
	if (is_running)
		sandbox->state = SANDBOX_PAUSING;
	timer_stop(&sandbox->deadline);
	task->former_end_ms = sandbox->info.ends_ms;
	if (task->drops_memory)
		task->next = without_memory;
	else if (sandbox_can_save(sandbox))
		task->next = with_image;
	return 0;
}

static int save_dirty(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox->is_dirty = true;
	return task_save(sandbox, true, err);
}

/* A client's pause fails with the sandbox running on. Any other leaves it paused all the same. */
static int recover_from_pause(struct sandbox *sandbox, struct task *task, struct error *err)
{
	static task_step *const stay_paused[] = { save_dirty, halt_unless_intact, rest, NULL };

	if (sandbox->state == SANDBOX_STOPPING)
		return 0;
	if (sandbox->machine_state == MACHINE_UP && !task->is_due && !task->is_forced) {
		error_prefix(&task->failure, "the sandbox cannot be paused, and runs on");
		sandbox->rests = sandbox->files_only = sandbox->has_image = false;
		sandbox->is_intact = sandbox->is_dirty = true;
		sandbox->info.ends_ms = task->former_end_ms;
		return sandbox_reconnect(sandbox, err) ?: step_go_live(sandbox, task, err);
	}
	sandbox_note(sandbox, "as it was being paused, %s", task->failure.text);
	mark_resting(sandbox);
	task->next = stay_paused;
	/* If it cannot be frozen or saved, its files can still be kept. */
	if ((task->failure.code == -EBUSY || task->failure.code == -ESHUTDOWN ||
	     (sandbox_can_save(sandbox) && sandbox->is_intact)) &&
	    !task->drops_memory) {
		task->drops_memory = task->is_forced = true;
		task->failure.code = 0;
		task->next = without_memory;
	} else if (level_has_own_kernel(sandbox->info.level)) {
		sandbox->is_intact = false;
	}
	return 0;
}

static task_step *const after_failed_pause[] = { recover_from_pause, NULL };
static const struct task_kind pausing = { check_pause, frozen, after_failed_pause };

static const struct task_kind *pause_kind(const struct sandbox *sandbox)
{
	return sandbox->fleet->cluster ? &shared_pausing : &pausing;
}

int sandbox_pause(struct sandbox *sandbox, bool keeps_memory, struct sandbox_waiter *waiter,
                  struct error *err)
{
	int r = task_check_room(sandbox, err);

	if (r == 0)
		task_add(sandbox, pause_kind(sandbox), waiter)->drops_memory = !keeps_memory;
	return r;
}

void sandbox_force_pause(struct sandbox *sandbox, bool keeps_memory)
{
	struct task *task = task_add(sandbox, pause_kind(sandbox), NULL);

	task->is_forced = true;
	task->drops_memory = !keeps_memory;
}

void sandbox_pause_at_once(struct sandbox *sandbox)
{
	sandbox->state = SANDBOX_PAUSING;
	timer_stop(&sandbox->deadline);
	sandbox_force_pause(sandbox, false);
	task_hasten_last(sandbox);
}

void sandbox_pause_at_deadline(struct sandbox *sandbox)
{
	struct task *task = task_add(sandbox, pause_kind(sandbox), NULL);

	task->is_due = true;
	task->drops_memory = sandbox->info.lifecycle.drops_memory;
}

bool sandbox_has_memory(const struct sandbox *sandbox)
{
	return !sandbox->fleet->cluster && (sandbox->is_intact || sandbox->has_image);
}

static int check_running(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return sandbox->state == SANDBOX_RUNNING
	               ? 0
	               : error_set(err, -EAGAIN, "its processes have just ended; try again");
}

static int prolong(struct sandbox *sandbox, struct task *task, struct error *err)
{
	static task_step *const after_saving[] = { check_running, NULL };
	uint64_t before_ms = sandbox->info.ends_ms;

	if (!task->is_wake)
		sandbox_prolong(sandbox, task->lifetime_ms);
	task->next = after_saving;
	return sandbox->info.ends_ms == before_ms ? 0 : task_save(sandbox, false, err);
}

static int check_resume(struct sandbox *sandbox, struct task *task, struct error *err)
{
	struct limits *limits = &sandbox->info.limits, former = *limits;
	bool keeps_processes = sandbox_has_memory(sandbox) && !task->drops_memory;

	if (sandbox->state == SANDBOX_RUNNING)
		return prolong(sandbox, task, err);
	if (task->is_wake && sandbox->files_only)
		return error_set(err, -ENOENT,
		                 "the sandbox was paused with only its files; resume it");
	if (sandbox_check_level(sandbox, err) < 0)
		return err->code;
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		limits->of[limit] = task->limits.of[limit] ?: former.of[limit];
	int r = keeps_processes && memcmp(limits, &former, sizeof(former)) != 0
	                ? error_set(err, -EINVAL,
	                            "a sandbox gets another size only as it reboots; "
	                            "resume it with `memory: false`, or at the size that it has")
	                : admit_resume(sandbox, err);
	if (r < 0) {
		*limits = former;
		return r;
	}
	sandbox->state = SANDBOX_RESUMING;
	timer_stop(&sandbox->deadline);
	sandbox->restores = TAKE(sandbox->has_image, false) && keeps_processes;
	sandbox->is_intact &= keeps_processes;
	/* Whether an image will do is not known yet. */
	if (!sandbox->restores)
		sandbox_note(
			sandbox,
			keeps_processes ? "resumed, with its processes"
			: task->drops_memory || sandbox->files_only
				? "resumed from its files, as was asked"
				: "resumed from its files alone, since its processes are gone");
	return 0;
}

static int recover_from_resume(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (sandbox->state != SANDBOX_RESUMING)
		return 0;
	sandbox_note(sandbox, "it could not be resumed: %s", task->failure.text);
	error_prefix(&task->failure, "the sandbox cannot be resumed, and stays paused");
	task->failure.code = task->failure.code == -ENOSPC ? -ENOSPC : -EIO;
	sandbox->has_image = TAKE(sandbox->restores, false);
	halt_unless_intact(sandbox, task, err);
	rest(sandbox, task, err);
	/* Ahead of all else that waits, which may be another try. */
	sandbox_force_pause(sandbox, true);
	task_hasten_last(sandbox);
	return 0;
}

static task_step *const resume_steps[] = {
	save_dirty,       halt_unless_intact, step_await_removal, step_boot,
	step_run_startup, step_begin_run,     step_go_live,       NULL,
};
static task_step *const after_failed_resume[] = { recover_from_resume, NULL };
static const struct task_kind resuming = { check_resume, resume_steps, after_failed_resume };

static const struct task_kind *resume_kind(const struct sandbox *sandbox)
{
	return sandbox->fleet->cluster ? &shared_resuming : &resuming;
}

int sandbox_resume(struct sandbox *sandbox, const struct sandbox_resumption *how,
                   struct sandbox_waiter *waiter, struct error *err)
{
	int r = fleet_check_limits(sandbox->fleet, &how->limits, err)
	                ?: task_check_room(sandbox, err);

	if (r < 0)
		return r;
	struct task *task = task_add(sandbox, resume_kind(sandbox), waiter);
	task->lifetime_ms = how->lifetime_ms;
	task->drops_memory = how->from_files;
	task->limits = how->limits;
	return 0;
}

bool sandbox_wake(struct sandbox *sandbox, struct sandbox_waiter *waiter)
{
	struct task *task = task_last(sandbox);
	bool is_coming = task && task->kind == resume_kind(sandbox);
	struct error err;

	if (!is_coming) {
		if (!sandbox->info.lifecycle.wakes || sandbox->files_only ||
		    task_check_room(sandbox, &err) < 0)
			return false;
		task = task_add(sandbox, resume_kind(sandbox), NULL);
		task->is_wake = true;
		task->lifetime_ms = MAX(sandbox->info.limits.of[LIMIT_TIMEOUT], WAKE_FOR_MS);
	}
	list_append(&task->waiters, &waiter->link);
	return true;
}
