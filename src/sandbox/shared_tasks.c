/* Each may meet the same task of another server, so each is right to begin again at any write. */
#include "cluster/records.h"
#include "sandbox/admission.h"
#include "sandbox/shared.h"
#include "sandbox/startup.h"

/* It is paused by then all the same, and a resume waits for the rest. */
#define REST_WITHIN_MS 30000
#define LOOK_AGAIN_MS 1000

static task_step *const just_follow[] = { step_follow, NULL };

static int propose_as_it_is(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return shared_propose(sandbox, NULL, NULL, err);
}

static task_step *const save_steps[] = { propose_as_it_is, NULL };
const struct task_kind shared_saving = { .steps = save_steps };

int step_remove_shared(struct sandbox *sandbox, struct task *task, struct error *err)
{
	records_remove(sandbox->fleet->isolation, sandbox->info.id, task_on_stored, sandbox);
	return task_await(sandbox, AWAIT_STORE);
}

static int propose_pause(struct sandbox *sandbox, struct task *task, struct error *err)
{
	bool is_asked = !task->is_due && !task->is_forced;
	uint64_t now_ms = clock_unix_ms();

	shared_take_latest(sandbox);
	if (sandbox->rests && is_asked)
		return error_set(err, -EEXIST, "the sandbox is paused already");
	if (sandbox->rests || (task->is_due && sandbox->info.ends_ms > now_ms + 1)) {
		task->next = just_follow;
		return 0;
	}
	if (!sandbox->protections->pod->keeps_files)
		return error_set(err, -ENOTSUP, NO_PAUSE_WITHOUT_STORAGE);
	if (is_asked && admit_pause(sandbox, err) < 0)
		return err->code;
	return shared_propose(sandbox,
	                      json_pack("{s:b, s:b, s:I}", "rests", true, "files_only",
	                                task->drops_memory && !task->is_forced, "ends_ms",
	                                (json_int_t)MIN(sandbox->info.ends_ms, now_ms)),
	                      "paused, with only the files on its volume", err);
}

static void on_rest_overdue(struct timer *timer)
{
	struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, overdue);

	task_first(sandbox)->next = no_steps;
	task_go_on(sandbox, AWAIT_STILLNESS, NULL);
}

static int await_rest(struct sandbox *sandbox, struct task *task, struct error *err)
{
	step_follow(sandbox, task, err);
	if (!sandbox->rests || records_at_rest(sandbox->fleet->isolation, sandbox->info.id))
		return 0;
	task->next--;
	timer_start(&sandbox->overdue, REST_WITHIN_MS, on_rest_overdue);
	return task_await(sandbox, AWAIT_STILLNESS);
}

static task_step *const pause_steps[] = { propose_pause, await_rest, NULL };
const struct task_kind shared_pausing = { NULL, pause_steps, just_follow };

static void on_started_up(struct sandbox *sandbox, const struct error *err)
{
	startup_free(TAKE_PTR(sandbox->startup));
	task_go_on(sandbox, AWAIT_STARTUP, err);
}

/* If another server got to the pod first, only its being ready is waited for. */
static int run_startup(struct sandbox *sandbox, struct task *task, struct error *err)
{
	AUTO_TEMPLATE struct template_handle template = { 0 };
	struct error no_longer_there;

	fleet_open_template(sandbox->fleet, sandbox->info.template_name, &template,
	                    &no_longer_there);
	if (!TAKE(sandbox->needs_start, false))
		free(TAKE_PTR(template.record.start_command));
	if (!sandbox->channel || !(sandbox->startup = startup_new(&template.record)))
		return 0;
	startup_run(sandbox->startup, sandbox, on_started_up);
	return task_await(sandbox, AWAIT_STARTUP);
}

static int note_failure(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox_note(sandbox, "in its new pod, %s", task->failure.text);
	return 0;
}

void shared_start_anew(struct sandbox *sandbox)
{
	static task_step *const steps[] = { run_startup, propose_as_it_is, NULL };
	static task_step *const after_failure[] = { note_failure, NULL };
	static const struct task_kind starting = { NULL, steps, after_failure };

	sandbox->needs_start = true;
	if (sandbox->state != SANDBOX_RUNNING)
		return;
	sandbox_note(sandbox, "it has a new pod, with only the files on its volume");
	task_add(sandbox, &starting, NULL);
}

static int propose_resume(struct sandbox *sandbox, struct task *task, struct error *err)
{
	uint64_t now_ms = clock_unix_ms(), ends_ms = now_ms + task->lifetime_ms;
	uint64_t most_ms = fleet_ceiling(sandbox->fleet)->of[LIMIT_TIMEOUT];

	shared_take_latest(sandbox);
	if (!sandbox->rests) {
		ends_ms = MIN(ends_ms, sandbox_latest_end_ms(sandbox));
		return task->is_wake || ends_ms <= sandbox->info.ends_ms
		               ? 0
		               : shared_propose(sandbox,
		                                json_pack("{s:I}", "ends_ms", (json_int_t)ends_ms),
		                                NULL, err);
	}
	step_follow(sandbox, task, err);
	if (task->is_wake && sandbox->files_only)
		return error_set(err, -ENOENT,
		                 "the sandbox was paused with only its files; resume it");
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (task->limits.of[limit] &&
		    task->limits.of[limit] != sandbox->info.limits.of[limit])
			return error_set(
				err, -ENOTSUP,
				"at the level 'kubernetes' a sandbox keeps its size; leave "
				"`cpuCount` and `memoryMB` out");
	if (admit_resume(sandbox, err) < 0)
		return err->code;
	ends_ms = now_ms + MIN(task->lifetime_ms, most_ms);
	return shared_propose(sandbox,
	                      json_pack("{s:b, s:b, s:I, s:I}", "rests", false, "files_only", false,
	                                "run_began_ms", (json_int_t)now_ms, "ends_ms",
	                                (json_int_t)ends_ms),
	                      "resumed from the files on its volume", err);
}

static int begin_resuming(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (sandbox->state == SANDBOX_RUNNING) {
		task->next = just_follow;
		return 0;
	}
	sandbox->state = SANDBOX_RESUMING;
	timer_stop(&sandbox->deadline);
	return step_await_removal(sandbox, task, err);
}

static int await_agent(struct sandbox *sandbox, struct task *task, struct error *err)
{
	shared_take_latest(sandbox);
	if (sandbox->rests)
		return error_set(err, -EAGAIN, "it has been paused again");
	if (sandbox->is_answered)
		return 0;
	task->next--;

	uint64_t now_ms = clock_monotonic_ms();
	task->give_up_ms = task->give_up_ms ?: now_ms + sandbox->fleet->isolation->start_within_ms;
	return task_await_within(sandbox, AWAIT_AGENT,
	                         task->give_up_ms - MIN(now_ms, task->give_up_ms));
}

static int recover_from_resume(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (sandbox->state != SANDBOX_RESUMING || sandbox->rests)
		return step_follow(sandbox, task, err);
	sandbox_note(sandbox, "it could not be resumed: %s", task->failure.text);
	error_prefix(&task->failure, "the sandbox cannot be resumed, and stays paused");
	task->failure.code = -EIO;
	sandbox_pause_at_once(sandbox);
	return 0;
}

static task_step *const resume_steps[] = {
	propose_resume, begin_resuming, step_attach, await_agent, run_startup, step_follow, NULL,
};
static task_step *const after_failed_resume[] = { recover_from_resume, NULL };
const struct task_kind shared_resuming = { NULL, resume_steps, after_failed_resume };

static void on_caught_up(struct mirror_waiter *waiter)
{
	task_go_on(CONTAINER_OF(waiter, struct sandbox, news), AWAIT_STORE, NULL);
}

static int catch_up(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox->news.done = on_caught_up;
	records_catch_up(sandbox->fleet->cluster, sandbox->info.id, &sandbox->news);
	return task_await(sandbox, AWAIT_STORE);
}

static void on_look_again(struct timer *timer)
{
	shared_check_deadline(CONTAINER_OF(timer, struct sandbox, deadline));
}

/* A server that is cut off from the cluster cannot know, and leaves it to shutdownTime. */
static int act_if_due(struct sandbox *sandbox, struct task *task, struct error *err)
{
	uint64_t due_ms = sandbox_due_ms(sandbox);

	if (due_ms == 0 || due_ms > clock_unix_ms() + 1) {
		sandbox_watch_deadline(sandbox);
		return 0;
	}
	timer_start(&sandbox->deadline, LOOK_AGAIN_MS, on_look_again);
	sandbox->look_again_ms = clock_monotonic_ms() + LOOK_AGAIN_MS;
	if (sandbox->news.is_current)
		sandbox_meet_deadline(sandbox);
	return 0;
}

void shared_check_deadline(struct sandbox *sandbox)
{
	static task_step *const steps[] = { catch_up, step_follow, act_if_due, NULL };
	static const struct task_kind checking = { .steps = steps };
	uint64_t now_ms = clock_monotonic_ms();

	/* A pause that the cluster refuses makes it due again at once. */
	if (now_ms < sandbox->look_again_ms)
		timer_start(&sandbox->deadline, sandbox->look_again_ms - now_ms, on_look_again);
	else
		task_add(sandbox, &checking, NULL);
}
