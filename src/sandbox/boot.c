/* A sandbox's machine: starting one, hearing from it, and the steps that wait for it. */
#include "base/alloc.h"
#include "base/log.h"
#include "policy/quantity.h"
#include "sandbox/admission.h"
#include "sandbox/call_kind.h"
#include "sandbox/call_memory.h"
#include "sandbox/seeding.h"
#include "sandbox/shared.h"
#include "sandbox/startup.h"
#include "sandbox/tenants.h"

#define START_WITHIN_MS 60000
/* For a machine with a kernel of its own, which has its memory or its caches to write. */
#define REST_WITHIN_MS 300000

void sandbox_halt(struct sandbox *sandbox)
{
	if (sandbox->machine_state != MACHINE_UP)
		return;
	sandbox->machine_state = MACHINE_HALTING;
	sandbox->is_intact = false;
	machine_stop(sandbox->machine);
	sandbox_cut_off(sandbox);
}

static void on_stopped(void *owner, const struct error *err)
{
	static const enum awaited in_vain[] = { AWAIT_AGENT, AWAIT_STARTUP, AWAIT_STILLNESS,
		                                AWAIT_SAVING };
	struct sandbox *sandbox = owner;

	sandbox->machine_state = MACHINE_DOWN;
	sandbox->is_intact = false;
	if (err)
		sandbox->failure = *err;
	else if (!sandbox->failure.code)
		error_format(&sandbox->failure, -ESHUTDOWN, false, "the sandbox has ended");
	if (sandbox->state == SANDBOX_RUNNING) {
		log_line("sandbox %s ended unexpectedly", sandbox->info.id);
		sandbox_note(sandbox, "its processes ended unexpectedly");
	}
	ARRAY_EACH(awaited, in_vain)
		task_go_on(sandbox, *awaited, &sandbox->failure);
	task_go_on(sandbox, AWAIT_STOP, NULL);
	sandbox_lose_processes(sandbox);
	sandbox_cut_off(sandbox);
	waiters_wake(&sandbox->usage_waiters, sandbox, &sandbox->failure);
}

static void on_removed(void *owner)
{
	struct sandbox *sandbox = owner;

	sandbox->machine = NULL;
	sandbox->machine_state = MACHINE_NONE;
	task_go_on(sandbox, AWAIT_REMOVAL, NULL);
}

static void on_stilled(void *owner, bool is_still)
{
	static const struct error restless = { -EBUSY, "a process in it would not stay stopped" };
	struct sandbox *sandbox = owner;
	bool is_awaited = sandbox->awaited == AWAIT_STILLNESS;

	task_go_on(sandbox, AWAIT_STILLNESS, is_still ? NULL : &restless);
	/* The level has stopped watching it. A pause that has not happened yet sees to that. */
	if (is_still || (is_awaited && sandbox->state == SANDBOX_PAUSING))
		return;
	if (sandbox_is_paused(sandbox)) {
		sandbox_abort(sandbox, restless.text);
	} else if (!is_awaited) {
		sandbox_note(sandbox, "%s, so a copy of it may not be of one moment",
		             restless.text);
		sandbox->fleet->isolation->ops->stir(sandbox->machine);
	}
}

static void on_saved(void *owner, const struct error *err)
{
	task_go_on(owner, AWAIT_SAVING, err);
}

void sandbox_measure(struct sandbox *sandbox, struct sandbox_waiter *waiter)
{
	if (waiter)
		list_append(&sandbox->usage_waiters, &waiter->link);
	machine_measure(sandbox->machine, waiter != NULL);
}

static void on_measured(void *owner, const struct usage *usage)
{
	struct sandbox *sandbox = owner;

	sandbox->usage = *usage;
	waiters_wake(&sandbox->usage_waiters, sandbox, NULL);
	if (usage->stuck != LIMIT_COUNT) {
		AUTO_FREE char *reason =
			xformat("it kept going past its %s limit", limit_name(usage->stuck));

		sandbox_abort(sandbox, reason);
	}
}

static void on_agent_ready(void *owner)
{
	((struct sandbox *)owner)->is_answered = true;
	task_go_on(owner, AWAIT_AGENT, NULL);
}

static void on_renewed(void *owner)
{
	shared_start_anew(owner);
}

static void on_channel_failed(void *owner, const struct error *err)
{
	struct sandbox *sandbox = owner;

	if (sandbox->stored && err->code == -EPIPE)
		shared_lose_channel(sandbox, "the connection to its pod was lost");
	else
		sandbox_abort(sandbox, err->text);
}

static void gather_env(struct sandbox *sandbox)
{
	const struct guest_defaults *defaults = sandbox->machine->defaults;
	struct strv *env = &sandbox->env;

	strv_done(env);
	env_merge(env, defaults ? &defaults->env : &sandbox->fleet->isolation->env);
	env_merge(env, &sandbox->fleet->policy->env);
	env_merge(env, &sandbox->own_env);
	env_set(env, "E2B_SANDBOX", "true");
	if (!sandbox->is_seed)
		env_set(env, "E2B_SANDBOX_ID", sandbox->info.id);
	env_set(env, "E2B_TEMPLATE_ID", sandbox->info.template_name);
}

static void on_connected(void *owner, int channel_fd)
{
	static const struct channel_ops ops = { .ready = on_agent_ready,
		                                .failed = on_channel_failed };
	struct sandbox *sandbox = owner;

	sandbox->channel = channel_new(channel_fd, &ops, sandbox);
	sandbox->is_answered = false;
	/* Only a pod can tell what is in its image. */
	if (sandbox->machine->protections) {
		sandbox->protections = sandbox->machine->protections;
		gather_env(sandbox);
	}
}

int sandbox_reconnect(struct sandbox *sandbox, struct error *err)
{
	const struct isolation_ops *ops = sandbox->fleet->isolation->ops;

	ops->stir(sandbox->machine);
	sandbox->excused_until_ms = clock_monotonic_ms() + ANSWER_WITHIN_MS;
	if (sandbox->channel)
		return 0;

	int fd = ops->connect(sandbox->machine, err);
	if (fd >= 0)
		on_connected(sandbox, fd);
	return MIN(fd, 0);
}

const struct strv *sandbox_python(const struct sandbox *sandbox)
{
	const struct guest_defaults *defaults = sandbox->machine->defaults;

	return defaults ? &defaults->python_argv : &sandbox->fleet->isolation->python_argv;
}

int sandbox_check_template(const struct sandbox *sandbox, struct error *err)
{
	if (*sandbox->record_id || sandbox->fleet->cluster ||
	    fleet_tenant(sandbox->fleet)->offers_host_template)
		return 0;
	return error_set(err, -EPERM,
	                 "its template is `host`, which the server now offers only if started with "
	                 "--template host");
}

/* By its record, since the name may mean another by now, or nothing. */
static int open_template(struct sandbox *sandbox, struct template_handle *out, struct error *err)
{
	struct template_store *records = &sandbox->fleet->records;

	*out = TAKE(sandbox->template, (struct template_handle){ 0 });
	if (!*sandbox->record_id)
		return 0;
	if (!records->path &&
	    template_store_open(records, sandbox->fleet->policy->context->state, false, err) < 0) {
		template_store_done(records);
		*records = (struct template_store){ 0 };
		return err->code = -EIO;
	}
	if (!out->name && template_open_record(records, sandbox->record_id, out, err) < 0)
		return err->code = -EIO;
	return 0;
}

int step_open_template(struct sandbox *sandbox, struct task *task, struct error *err)
{
	struct template_handle template;
	int r = open_template(sandbox, &template, err);

	sandbox->template = template;
	return r;
}

/* `how` is the level's `start` or `adopt`. */
static int get_machine(struct sandbox *sandbox, __typeof__(machine_start) *how,
                       struct template_handle *template, struct error *err)
{
	static const struct machine_events events = { on_connected, on_measured, on_stopped,
		                                      on_removed,   on_stilled,  on_saved,
		                                      on_renewed };
	struct fleet *fleet = sandbox->fleet;
	AUTO_JSON json_t *rules = sandbox_expanded_rules(sandbox);
	AUTO_STRV struct strv volumes = { 0 }, paths = { 0 };

	sandbox_list_mounts(sandbox, "id", &volumes);
	sandbox_list_mounts(sandbox, "path", &paths);

	const struct machine_spec spec = {
		sandbox->info.id,
		sandbox->info.limits,
		&events,
		sandbox,
		rules,
		.template = template->name ? template : NULL,
		.templates = template->name ? &fleet->records : NULL,
		.files = sandbox->files,
		.volumes = volumes,
		.volume_paths = paths,
		.level = sandbox->info.level,
		.restores = sandbox->restores,
		.is_ending = sandbox->is_adopted_to_end,
	};
	int r = how(fleet->isolation, &spec, &sandbox->machine, err);
	if (r < 0)
		return r;
	sandbox->machine_state = MACHINE_UP;
	sandbox->files = FILES_OWN;
	sandbox->restores = false;
	sandbox->usage = (struct usage){ .stuck = LIMIT_COUNT };
	sandbox->failure.code = 0;
	gather_env(sandbox);
	return 0;
}

int sandbox_adopt_machine(struct sandbox *sandbox, struct error *err)
{
	AUTO_TEMPLATE struct template_handle template = { 0 };

	if (open_template(sandbox, &template, err) < 0)
		return -ESTALE;
	int r = get_machine(sandbox, sandbox->fleet->isolation->ops->adopt, &template, err);
	if (r == 0)
		sandbox_measure(sandbox, NULL);
	return r;
}

int step_boot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	AUTO_TEMPLATE struct template_handle template = { 0 };

	if (sandbox->machine)
		return sandbox->is_intact
		               ? sandbox_reconnect(sandbox, err)
		               : error_set(err, -ESHUTDOWN, "its processes have just ended");
	int r = sandbox->is_trial ? 0 : sandbox_check_template(sandbox, err);
	if (r < 0 || (r = open_template(sandbox, &template, err)) < 0)
		return r;
	sandbox->startup = sandbox->is_trial ? NULL : startup_new(&template.record);
	task->restores = sandbox->restores;
	if ((r = get_machine(sandbox, machine_start, &template, err)) < 0)
		return r;
	return task_await_within(sandbox, AWAIT_AGENT,
	                         sandbox->fleet->isolation->start_within_ms ?: START_WITHIN_MS);
}

static void on_started_up(struct sandbox *sandbox, const struct error *err)
{
	startup_free(TAKE_PTR(sandbox->startup));
	task_go_on(sandbox, AWAIT_STARTUP, err);
}

int step_check_up(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (sandbox->machine_state == MACHINE_UP)
		return 0;
	return error_set(err, -ESHUTDOWN, "%s",
	                 sandbox->failure.code ? sandbox->failure.text : "it was stopped");
}

static int go_on_restored(struct sandbox *sandbox, struct error *err)
{
	startup_free(TAKE_PTR(sandbox->startup));
	if (sandbox->state == SANDBOX_STARTING)
		return sandbox_renew_kernels(sandbox, err);
	sandbox_note(sandbox, "resumed, with its processes");
	return 0;
}

static int accept_boot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	const char *why = sandbox->machine->unrestored ?: "its image is of no use here";

	log_line("the memory of sandbox %s cannot be restored: %s", sandbox->info.id, why);
	if (task->mode == COPY_MEMORY)
		return error_set(err, -EIO, "its memory cannot be restored: %s", why);
	if (task->seed)
		seed_distrust(task);
	else
		sandbox_note(
			sandbox,
			"it has booted from its files alone, as its memory cannot be restored: %s",
			why);
	return 0;
}

int step_run_startup(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (step_check_up(sandbox, task, err) < 0)
		return err->code;
	if (task->restores && sandbox->machine->is_restored)
		return go_on_restored(sandbox, err);
	if (task->restores && accept_boot(sandbox, task, err) < 0)
		return err->code;
	if (sandbox_can_save(sandbox))
		sandbox->booted_with = sandbox_outfit(sandbox);
	if (!sandbox->startup)
		return 0;
	startup_run(sandbox->startup, sandbox, on_started_up);
	return task_await(sandbox, AWAIT_STARTUP);
}

int step_begin_run(struct sandbox *sandbox, struct task *task, struct error *err)
{
	struct sandbox_info *info = &sandbox->info;

	if (step_check_up(sandbox, task, err) < 0)
		return err->code;
	sandbox->run_began_ms = clock_unix_ms();
	info->started_ms = info->started_ms ?: sandbox->run_began_ms;
	info->ends_ms =
		MIN(sandbox->run_began_ms + task->lifetime_ms, sandbox_latest_end_ms(sandbox));
	sandbox->rests = sandbox->files_only = false;
	sandbox->is_dirty = sandbox->is_intact = true;
	return sandbox->is_trial ? 0 : task_save(sandbox, false, err);
}

int step_go_live(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (step_check_up(sandbox, task, err) < 0)
		return err->code;
	sandbox_begin_metrics(sandbox, sandbox->state == SANDBOX_STARTING);
	sandbox_become(sandbox, SANDBOX_RUNNING);
	sandbox_watch_deadline(sandbox);
	return 0;
}

int step_await_stop(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return sandbox->machine_state == MACHINE_HALTING ? task_await(sandbox, AWAIT_STOP) : 0;
}

int step_await_removal(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return sandbox->machine_state > MACHINE_UP ? task_await(sandbox, AWAIT_REMOVAL) : 0;
}

int step_freeze(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (sandbox->machine_state != MACHINE_UP)
		return step_await_stop(sandbox, task, err);
	sandbox->excused_until_ms = UNLIMITED;
	sandbox->fleet->isolation->ops->still(sandbox->machine);
	return level_has_own_kernel(sandbox->info.level)
	               ? task_await_within(sandbox, AWAIT_STILLNESS, REST_WITHIN_MS)
	               : task_await(sandbox, AWAIT_STILLNESS);
}

int step_save_memory(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (sandbox->machine_state != MACHINE_UP)
		return step_await_stop(sandbox, task, err);
	if (admit_saving(sandbox, err) < 0)
		return err->code;
	task->has_saved = true;
	sandbox->excused_until_ms = UNLIMITED;
	sandbox->fleet->isolation->ops->save(sandbox->machine);
	return task_await_within(sandbox, AWAIT_SAVING, REST_WITHIN_MS);
}
