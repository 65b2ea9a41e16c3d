/* Keeping a sandbox here as its record says, whichever server wrote that. */
#include "base/log.h"
#include "cluster/records.h"
#include "sandbox/record.h"
#include "sandbox/shared.h"
#include "sandbox/startup.h"

static task_step *const follow_steps[] = { step_await_removal, step_follow, NULL };
static const struct task_kind following = { .steps = follow_steps };

static void detach(struct sandbox *sandbox)
{
	static const struct error left = { -ESHUTDOWN, "the sandbox was paused, or has ended" };

	sandbox_cut_off(sandbox);
	waiters_wake(&sandbox->usage_waiters, sandbox, &left);
	if (sandbox->machine_state != MACHINE_UP)
		return;
	sandbox->machine_state = MACHINE_DOWN;
	sandbox->fleet->isolation->ops->leave(sandbox->machine);
}

int step_attach(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return (sandbox->machine ? 0 : sandbox_adopt_machine(sandbox, err))
	               ?: sandbox_reconnect(sandbox, err);
}

static void follow_later(struct sandbox *sandbox)
{
	struct task *last = task_last(sandbox);

	if (!last || last->kind != &following || last->next)
		task_add(sandbox, &following, NULL);
}

static void run(struct sandbox *sandbox)
{
	struct error err;

	if (sandbox->machine_state > MACHINE_UP) {
		follow_later(sandbox);
	} else if (step_attach(sandbox, NULL, &err) < 0 || step_go_live(sandbox, NULL, &err) < 0) {
		log_line("cannot serve the sandbox %s: %s", sandbox->info.id, err.text);
		shared_let_go(sandbox);
	}
}

int step_follow(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (sandbox->state == SANDBOX_STOPPING)
		return 0;
	shared_take_latest(sandbox);
	if (sandbox->rests) {
		sandbox->state = SANDBOX_PAUSED;
		detach(sandbox);
		sandbox_watch_deadline(sandbox);
	} else if (sandbox->state != SANDBOX_RUNNING) {
		run(sandbox);
	}
	return 0;
}

void shared_interrupt(struct sandbox *sandbox, const struct error *err)
{
	task_go_on(sandbox, AWAIT_AGENT, err);
	task_go_on(sandbox, AWAIT_STILLNESS, err);
	if (err)
		task_go_on(sandbox, AWAIT_STARTUP, err);
}

void shared_let_go(struct sandbox *sandbox)
{
	static task_step *const steps[] = { step_await_removal, NULL };
	static const struct task_kind leaving = { .steps = steps, .is_last = true };

	if (sandbox->state == SANDBOX_STOPPING)
		return;
	task_add(sandbox, &leaving, NULL);
	sandbox->state = SANDBOX_STOPPING;
	timer_stop(&sandbox->deadline);
	detach(sandbox);
	shared_interrupt(sandbox, &(struct error){ -ENOENT, "the sandbox has ended" });
}

void shared_lose_channel(struct sandbox *sandbox, const char *reason)
{
	struct channel *former = TAKE_PTR(sandbox->channel);
	struct error err;

	error_format(
		&sandbox->failure, KUBE_UNAVAILABLE, false,
		"the sandbox is out of reach: %s. If its pod was deleted, was evicted or ran out "
		"of memory, a new one is starting, without its processes; try again",
		reason);
	startup_free(TAKE_PTR(sandbox->startup));
	task_go_on(sandbox, AWAIT_STARTUP, &sandbox->failure);

	int r = sandbox_reconnect(sandbox, &err);
	channel_free(former);
	sandbox->failure.code = 0;
	if (r < 0) {
		log_line("cannot serve the sandbox %s: %s", sandbox->info.id, err.text);
		shared_let_go(sandbox);
	}
}

static void meet(struct fleet *fleet, const char *id)
{
	AUTO_BUF struct buf sealed = { 0 };
	json_t *record = strlen(id) == SANDBOX_ID_SIZE - 1 ? shared_read(fleet, id, &sealed) : NULL;

	if (!record)
		return;

	struct sandbox *sandbox = sandbox_from_record(fleet, id, record);
	sandbox->stored = record;
	sandbox->sealed = TAKE(sealed, (struct buf){ 0 });
	sandbox->protections = records_protections(fleet->isolation, id) ?: fleet->protections;
	sandbox->state = SANDBOX_PAUSED;
	sandbox_take_place(sandbox);
	step_follow(sandbox, NULL, NULL);
}

static void on_record_changed(void *owner, const char *id)
{
	struct fleet *fleet = owner;
	struct sandbox *sandbox = fleet_look_up(fleet, id);
	AUTO_BUF struct buf sealed = { 0 };

	if (!sandbox && !fleet->closing)
		meet(fleet, id);
	if (!sandbox || sandbox->state == SANDBOX_STOPPING)
		return;
	if (!records_read(fleet->isolation, id, &sealed)) {
		shared_let_go(sandbox);
		return;
	}

	struct task *last = task_last(sandbox);
	shared_interrupt(sandbox, NULL);
	/* At once if it can be, since a request may have been waiting for just this. */
	if (!last)
		step_follow(sandbox, NULL, NULL);
	else if (last->kind != &shared_resuming)
		follow_later(sandbox);
}

void fleet_follow_cluster(struct fleet *fleet)
{
	records_follow(fleet->isolation, on_record_changed, fleet);
	if (fleet->count > 0)
		log_line("the cluster has %zu sandboxes of the tenant %s", fleet->count,
		         fleet->policy->tenant);
}
