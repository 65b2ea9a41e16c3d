#include "sandbox/task.h"

#include "base/alloc.h"
#include "sandbox/record.h"
#include "sandbox/shared.h"

#define TASKS_MAX 64

task_step *const no_steps[] = { NULL };

void waiters_wake(struct list *waiters, struct sandbox *sandbox, const struct error *err)
{
	while (!list_empty(waiters)) {
		struct sandbox_waiter *waiter =
			CONTAINER_OF(list_shift(waiters), struct sandbox_waiter, link);

		waiter->done(waiter, sandbox, err);
	}
}

struct task *task_first(const struct sandbox *sandbox)
{
	return list_empty(&sandbox->tasks) ? NULL
	                                   : CONTAINER_OF(sandbox->tasks.next, struct task, link);
}

struct task *task_last(const struct sandbox *sandbox)
{
	return list_empty(&sandbox->tasks) ? NULL
	                                   : CONTAINER_OF(sandbox->tasks.prev, struct task, link);
}

static void fail(struct task *task, const struct error *err)
{
	if (task->failure.code)
		return;
	task->failure = *err;
	task->next = task->kind->after_failure ?: no_steps;
}

static void conclude_first(struct sandbox *sandbox)
{
	struct task *task = CONTAINER_OF(list_shift(&sandbox->tasks), struct task, link);

	sandbox->task_count--;
	/* Whatever else went wrong then, a client should hear that the sandbox is gone. */
	if (task->failure.code && sandbox->state == SANDBOX_STOPPING && sandbox->info.started_ms)
		task->failure.code = -ENOENT;
	waiters_wake(&task->waiters, sandbox, task->failure.code ? &task->failure : NULL);
	free(task->clones);
	free(task);
}

static void take_step(struct sandbox *sandbox, struct task *task)
{
	struct error err;

	if (task->next) {
		if ((*task->next++)(sandbox, task, &err) < 0)
			fail(task, &err);
		return;
	}
	task->next = task->kind->steps;
	if (task->kind->check && task->kind->check(sandbox, task, &task->failure) < 0)
		task->next = no_steps;
}

static void on_next_step(struct timer *timer)
{
	static const struct error ended = { -ENOENT, "the sandbox has ended" };
	struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, next_step);

	for (struct task *task; !sandbox->awaited && (task = task_first(sandbox));) {
		bool is_last = task->kind->is_last;

		if (sandbox->state == SANDBOX_STOPPING && !is_last)
			fail(task, &ended);
		if (!task->next || *task->next) {
			take_step(sandbox, task);
			continue;
		}
		conclude_first(sandbox);
		if (is_last) {
			sandbox_free(sandbox);
			return;
		}
	}
}

int task_check_room(const struct sandbox *sandbox, struct error *err)
{
	if (sandbox->fleet->closing)
		return error_set(err, -EAGAIN, "the server is shutting down");
	if (sandbox->task_count >= TASKS_MAX)
		return error_set(
			err, -EAGAIN,
			"%d changes to this sandbox are waiting, which is the most; try again",
			TASKS_MAX);
	return 0;
}

struct task *task_add(struct sandbox *sandbox, const struct task_kind *kind,
                      struct sandbox_waiter *waiter)
{
	struct task *task = NEW(struct task);

	task->kind = kind;
	list_init(&task->waiters);
	if (waiter)
		list_append(&task->waiters, &waiter->link);
	list_append(&sandbox->tasks, &task->link);
	sandbox->task_count++;
	timer_start(&sandbox->next_step, 0, on_next_step);
	return task;
}

void task_hasten_last(struct sandbox *sandbox)
{
	struct task *first = task_first(sandbox), *last = task_last(sandbox);

	if (first == last)
		return;
	list_remove(&last->link);
	list_append(first->next ? first->link.next : &first->link, &last->link);
}

int task_await(struct sandbox *sandbox, enum awaited what)
{
	sandbox->awaited = what;
	return 0;
}

static void on_overdue(struct timer *timer)
{
	struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, overdue);
	const char *trouble = sandbox->machine ? sandbox->machine->trouble : NULL;
	AUTO_FREE char *reason = xformat("it did not %s in time%s%s",
	                                 sandbox->awaited == AWAIT_AGENT ? "start" : "come to rest",
	                                 trouble ? ": " : "", trouble ?: "");

	sandbox_abort(sandbox, reason);
}

int task_await_within(struct sandbox *sandbox, enum awaited what, uint64_t usual_ms)
{
	timer_start(&sandbox->overdue, sandbox_allow_ms(sandbox, usual_ms), on_overdue);
	return task_await(sandbox, what);
}

void task_go_on(struct sandbox *sandbox, enum awaited what, const struct error *err)
{
	if (sandbox->awaited != what)
		return;
	sandbox->awaited = AWAIT_NOTHING;
	timer_stop(&sandbox->overdue);
	if (err)
		fail(task_first(sandbox), err);
	timer_start(&sandbox->next_step, 0, on_next_step);
}

static void on_files_tended(struct files_job *job, const struct error *err)
{
	task_go_on(CONTAINER_OF(job, struct sandbox, files_job), AWAIT_FILES, err);
}

int task_tend_files(struct sandbox *sandbox, struct files_job job)
{
	struct isolation *isolation = sandbox->fleet->isolation;

	sandbox->files_job = job;
	sandbox->files_job.done = job.done ?: on_files_tended;
	isolation->ops->tend_files(isolation, &sandbox->files_job);
	return task_await(sandbox, AWAIT_FILES);
}

void task_on_stored(void *sandbox, const struct error *err)
{
	task_go_on(sandbox, AWAIT_STORE, err);
}

int task_save(struct sandbox *sandbox, bool durable, struct error *err)
{
	if (sandbox->fleet->cluster)
		return shared_propose(sandbox, NULL, NULL, err);
	if (!sandbox->fleet->lasts || sandbox->state == SANDBOX_STOPPING)
		return 0;

	AUTO_JSON json_t *record = sandbox_to_record(sandbox);
	const struct store_change change = { TABLE_SANDBOXES, sandbox->info.id, durable,
		                             task_on_stored, sandbox };
	int r = record_put(sandbox->fleet, &change, record, err);

	sandbox->is_stored = true;
	return r < 0 ? r : task_await(sandbox, AWAIT_STORE);
}
