/* Finding sandboxes, and ending them. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/pool.h"
#include "sandbox/shared.h"
#include "sandbox/startup.h"
#include "sandbox/store.h"

static struct list *bucket_of(struct fleet *fleet, const char *id)
{
	size_t hash = 0;

	for (; *id; id++)
		hash = hash * 33 + (uint8_t)*id;
	return &fleet->buckets[hash % FLEET_BUCKETS];
}

struct sandbox *sandbox_new(struct fleet *fleet, const char *id)
{
	struct sandbox *sandbox = NEW(struct sandbox);
	struct sandbox_info *info = &sandbox->info;

	if (id)
		snprintf(info->id, sizeof(info->id), "%s", id);
	else
		text_random(info->id, sizeof(info->id), ALPHABET_ID);
	sandbox->fleet = fleet;
	sandbox->notes = json_array();
	list_init(&sandbox->usage_waiters);
	list_init(&sandbox->tasks);
	list_append(&fleet->all, &sandbox->link);
	list_append(bucket_of(fleet, info->id), &sandbox->bucket_link);
	fleet->count++;
	return sandbox;
}

struct sandbox *sandbox_new_like(const struct sandbox *model)
{
	struct sandbox *sandbox = sandbox_new(model->fleet, NULL);

	sandbox->protections = model->protections;
	memcpy(sandbox->record_id, model->record_id, sizeof(sandbox->record_id));
	sandbox->info.template_name = xstrdup(model->info.template_name);
	sandbox->info.level = model->info.level;
	sandbox->info.limits = model->info.limits;
	sandbox->info.limits.of[LIMIT_TIMEOUT] = fleet_ceiling(model->fleet)->of[LIMIT_TIMEOUT];
	return sandbox;
}

void sandbox_free(struct sandbox *sandbox)
{
	sandbox->fleet->count--;
	list_remove(&sandbox->link);
	list_remove(&sandbox->bucket_link);
	timer_stop(&sandbox->next_step);
	timer_stop(&sandbox->overdue);
	timer_stop(&sandbox->deadline);
	sandbox_release_volumes(sandbox);
	template_done(&sandbox->template);
	strv_done(&sandbox->own_env);
	strv_done(&sandbox->env);
	free(sandbox->info.template_name);
	free(sandbox->info.metadata);
	json_decref(sandbox->info.rules);
	json_decref(sandbox->info.mounts);
	json_decref(sandbox->notes);
	json_decref(sandbox->stored);
	json_decref(sandbox->proposed);
	buf_done(&sandbox->sealed);
	buf_done(&sandbox->traffic);
	free(sandbox->metrics);
	explicit_bzero(&sandbox->info, sizeof(sandbox->info));
	free(sandbox);
}

void sandbox_take_place(struct sandbox *sandbox)
{
	struct fleet *fleet = sandbox->fleet;
	struct list *before = &fleet->all;

	list_remove(&sandbox->link);
	while (before->prev != &fleet->all &&
	       CONTAINER_OF(before->prev, struct sandbox, link)->info.serial > sandbox->info.serial)
		before = before->prev;
	list_append(before, &sandbox->link);
	fleet->last_serial = MAX(fleet->last_serial, sandbox->info.serial);
}

struct sandbox *fleet_look_up(struct fleet *fleet, const char *id)
{
	struct list *bucket = bucket_of(fleet, id);

	LIST_EACH(link, bucket) {
		struct sandbox *sandbox = CONTAINER_OF(link, struct sandbox, bucket_link);

		if (strcmp(sandbox->info.id, id) == 0)
			return sandbox;
	}
	return NULL;
}

bool sandbox_is_paused(const struct sandbox *sandbox)
{
	return sandbox->state > SANDBOX_RUNNING && sandbox->state < SANDBOX_STOPPING;
}

static bool is_found(const struct sandbox *sandbox, bool even_paused)
{
	return sandbox->state == SANDBOX_RUNNING || (even_paused && sandbox_is_paused(sandbox));
}

static struct sandbox *find(struct fleet *fleet, const char *id, bool even_paused)
{
	struct sandbox *sandbox = fleet_look_up(fleet, id);

	return sandbox && is_found(sandbox, even_paused) ? sandbox : NULL;
}

static struct sandbox *next(struct fleet *fleet, struct sandbox *previous, bool even_paused)
{
	for (struct list *link = previous ? previous->link.prev : fleet->all.prev;
	     link != &fleet->all; link = link->prev) {
		struct sandbox *sandbox = CONTAINER_OF(link, struct sandbox, link);

		if (is_found(sandbox, even_paused))
			return sandbox;
	}
	return NULL;
}

struct sandbox *fleet_find(struct fleet *fleet, const char *id)
{
	return find(fleet, id, false);
}

struct sandbox *fleet_find_any(struct fleet *fleet, const char *id)
{
	return find(fleet, id, true);
}

struct sandbox *fleet_next(struct fleet *fleet, struct sandbox *previous)
{
	return next(fleet, previous, false);
}

struct sandbox *fleet_next_any(struct fleet *fleet, struct sandbox *previous)
{
	return next(fleet, previous, true);
}

const struct sandbox_info *sandbox_info(const struct sandbox *sandbox)
{
	return &sandbox->info;
}

struct fleet *sandbox_fleet(const struct sandbox *sandbox)
{
	return sandbox->fleet;
}

void sandbox_become(struct sandbox *sandbox, enum sandbox_state state)
{
	if (sandbox->state != SANDBOX_STOPPING)
		sandbox->state = state;
}

void sandbox_cut_off(struct sandbox *sandbox)
{
	timer_stop(&sandbox->metric_due);
	startup_free(TAKE_PTR(sandbox->startup));
	channel_free(TAKE_PTR(sandbox->channel));
}

/* Could a power cut bring it back? Then it must not be with rules that it no longer has. */
static bool outlasts_host(const struct sandbox *sandbox)
{
	return sandbox->fleet->lasts &&
	       (sandbox->rests || sandbox->has_rested || sandbox->info.lifecycle.pauses);
}

static int save(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return task_save(sandbox, outlasts_host(sandbox), err);
}

int sandbox_save(struct sandbox *sandbox, struct sandbox_waiter *waiter, struct error *err)
{
	static task_step *const steps[] = { save, NULL };
	static const struct task_kind saving = { .steps = steps };
	const struct task_kind *kind = sandbox->fleet->cluster ? &shared_saving : &saving;
	struct task *last = task_last(sandbox);
	int r = 0;

	if (!last || last->kind != kind || last->next) {
		if ((r = task_check_room(sandbox, err)) == 0)
			task_add(sandbox, kind, waiter);
	} else if (waiter) {
		list_append(&last->waiters, &waiter->link);
	}
	return r;
}

/* Before its files go: a power cut must not bring back a paused sandbox with half of them. */
static int forget(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (!sandbox->is_stored)
		return 0;
	store_put(sandbox->fleet->store,
	          &(struct store_change){ TABLE_SANDBOXES, sandbox->info.id, outlasts_host(sandbox),
	                                  task_on_stored, sandbox },
	          SPAN(""));
	return task_await(sandbox, AWAIT_STORE);
}

static int say_ended(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox_release_volumes(sandbox);
	if (task->failure.code)
		log_line("sandbox %s: %s", sandbox->info.id, task->failure.text);
	waiters_wake(&task->waiters, sandbox, task->failure.code ? &task->failure : NULL);
	return 0;
}

static void on_files_removed(struct files_job *job, const struct error *err)
{
	if (err)
		log_line("%s; the next start will try again", err->text);
	task_go_on(CONTAINER_OF(job, struct sandbox, files_job), AWAIT_FILES, NULL);
}

/* Even if the store has failed, which may be for want of the very space that this frees. */
static int remove_files(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return task_tend_files(sandbox, (struct files_job){ FILES_REMOVE, sandbox->info.id,
	                                                    .done = on_files_removed });
}

static task_step *const ending_steps[] = {
	forget, step_await_stop, say_ended, step_await_removal, remove_files, NULL,
};
static const struct task_kind ending = { NULL, ending_steps, ending_steps + 1, true };

static int halt(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox_halt(sandbox);
	return step_await_stop(sandbox, task, err);
}

/* Its record goes before its processes, or other servers would take their end for a fault. */
static task_step *const shared_ending_steps[] = {
	step_await_stop, step_remove_shared, halt, say_ended, step_await_removal, NULL,
};
static const struct task_kind shared_ending = { NULL, shared_ending_steps, shared_ending_steps + 2,
	                                        true };

static void begin_stopping(struct sandbox *sandbox)
{
	sandbox->state = SANDBOX_STOPPING;
	pool_leave(sandbox);
	timer_stop(&sandbox->deadline);
	sandbox_cut_off(sandbox);
}

void sandbox_kill(struct sandbox *sandbox, struct sandbox_waiter *waiter)
{
	if (sandbox->state == SANDBOX_STOPPING)
		return;
	sandbox_note(sandbox, "ended");
	task_add(sandbox, sandbox->fleet->cluster ? &shared_ending : &ending, waiter);
	begin_stopping(sandbox);
	if (sandbox->stored)
		shared_interrupt(sandbox, &(struct error){ -ENOENT, "the sandbox has ended" });
	else
		sandbox_halt(sandbox);
}

static bool outlasts_processes(const struct sandbox *sandbox)
{
	/* Or it would go on to fill the disk, a little at each resume. */
	return sandbox_is_paused(sandbox) || sandbox->has_image ||
	       (sandbox->state == SANDBOX_RUNNING && sandbox->info.lifecycle.pauses &&
	        sandbox->usage.stuck != LIMIT_DISK);
}

void sandbox_lose_processes(struct sandbox *sandbox)
{
	if (!outlasts_processes(sandbox)) {
		sandbox_kill(sandbox, NULL);
		return;
	}
	if (sandbox->state == SANDBOX_RUNNING)
		sandbox_pause_at_once(sandbox);
	sandbox_halt(sandbox);
}

void sandbox_abort(struct sandbox *sandbox, const char *reason)
{
	if (sandbox->state == SANDBOX_STOPPING || sandbox->machine_state != MACHINE_UP)
		return;
	log_line("ending %ssandbox %s: %s", outlasts_processes(sandbox) ? "the processes of " : "",
	         sandbox->info.id, reason);
	sandbox_note(sandbox, "its processes were ended: %s", reason);
	error_format(&sandbox->failure, -ESHUTDOWN, false, "%s", reason);
	sandbox_lose_processes(sandbox);
}

static int let_go(struct sandbox *sandbox, struct task *task, struct error *err)
{
	static task_step *const steps[] = { step_await_removal, NULL };
	static const struct task_kind leaving = { .steps = steps, .is_last = true };
	static const struct error left = { -ESHUTDOWN, "the server is shutting down" };

	if (!task->leaves_processes && sandbox->state == SANDBOX_RUNNING) {
		sandbox_kill(sandbox, NULL);
		return 0;
	}
	task_add(sandbox, &leaving, NULL);
	sandbox->failure = left;
	begin_stopping(sandbox);
	waiters_wake(&sandbox->usage_waiters, sandbox, &left);
	if (task->leaves_processes && sandbox->machine_state == MACHINE_UP) {
		sandbox->machine_state = MACHINE_DOWN;
		sandbox->fleet->isolation->ops->leave(sandbox->machine);
	}
	sandbox_halt(sandbox);
	return 0;
}

void sandbox_release(struct sandbox *sandbox, bool leaves_processes)
{
	static task_step *const steps[] = { let_go, NULL };
	static const struct task_kind releasing = { .steps = steps };

	if (!sandbox->fleet->lasts || sandbox->state == SANDBOX_STARTING)
		sandbox_kill(sandbox, NULL);
	else if (sandbox->fleet->cluster)
		shared_let_go(sandbox);
	if (sandbox->state == SANDBOX_STOPPING)
		return;
	/* Its start command could take minutes. */
	if (!sandbox->is_intact)
		sandbox_halt(sandbox);
	if (!leaves_processes && sandbox->info.lifecycle.pauses)
		sandbox_force_pause(sandbox, sandbox_can_save(sandbox) &&
		                                     !sandbox->info.lifecycle.drops_memory);
	task_add(sandbox, &releasing, NULL)->leaves_processes = leaves_processes;
}
