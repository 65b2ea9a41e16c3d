#include "sandbox/pool.h"

#include "base/alloc.h"
#include "sandbox/admission.h"
#include "sandbox/call_cell.h"
#include "sandbox/record.h"
#include "sandbox/seeding.h"

#define KINDS_MAX 16
#define KEPT_FOR_MS 300000
/* The client that has just been served is about to use its sandbox, and gets the processors. */
#define STARTS_APART_MS 10

struct kind {
	struct sha256_text name;
	bool runs_python;
};

struct pool {
	struct list spares; /* oldest first */
	size_t count;
	struct kind kinds[KINDS_MAX]; /* the latest that were asked for, as a ring */
	size_t kinds_seen;
};

static size_t pool_size;

void pool_configure(size_t size)
{
	pool_size = size;
}

void fleet_open_pool(struct fleet *fleet)
{
	fleet->pool = NEW(struct pool);
	list_init(&fleet->pool->spares);
}

void fleet_close_pool(struct fleet *fleet)
{
	free(TAKE_PTR(fleet->pool));
}

size_t pool_count(const struct fleet *fleet)
{
	return fleet->pool->count;
}

static bool can_be_made_ahead(const struct fleet *fleet, const struct sandbox_request *request)
{
	const struct template_record *record =
		request->template ? &request->template->record : NULL;

	if (pool_size == 0 || fleet->cluster || request->is_trial || request->snapshot ||
	    json_array_size(request->mounts) > 0)
		return false;
	/* Such commands would run, and reach out, for a sandbox that nobody may ever ask for. */
	return record && !record->start_command && !record->ready_command;
}

struct sha256_text pool_kind_of(const struct fleet *fleet, const struct sandbox_request *request,
                                enum level level)
{
	AUTO_BUF struct buf text = { 0 };

	if (!can_be_made_ahead(fleet, request))
		return (struct sha256_text){ "" };

	AUTO_JSON json_t *all = json_pack("[s, o, i, o, O?, o]", request->template->record.id,
	                                  json_text(span_of(request->template_name)), level,
	                                  record_from_list(request->env), request->rules,
	                                  describe_size(&request->limits));
	if (!all)
		return (struct sha256_text){ "" };
	json_add(&text, all);
	return sha256_of(buf_span(&text));
}

static bool is_of_kind(const struct sandbox *sandbox, const struct sha256_text *kind)
{
	return strcmp(sandbox->kind.text, kind->text) == 0;
}

static struct kind *find_kind(const struct sandbox *sandbox)
{
	ARRAY_EACH(kind, sandbox->fleet->pool->kinds) {
		if (*kind->name.text && is_of_kind(sandbox, &kind->name))
			return kind;
	}
	return NULL;
}

void pool_note_cell(const struct sandbox *sandbox)
{
	struct kind *kind = find_kind(sandbox);

	if (kind)
		kind->runs_python = true;
}

void pool_leave(struct sandbox *sandbox)
{
	if (!sandbox->spare_link.next)
		return;
	list_remove(&sandbox->spare_link);
	timer_stop(&sandbox->deadline);
	sandbox->fleet->pool->count--;
}

static bool is_ready(const struct sandbox *spare)
{
	return spare->task_count == 0 && spare->machine_state == MACHINE_UP;
}

size_t fleet_count_spares(const struct fleet *fleet)
{
	size_t count = 0;

	LIST_EACH(link, &fleet->pool->spares)
		count += is_ready(CONTAINER_OF(link, struct sandbox, spare_link));
	return count;
}

struct sandbox *pool_take(struct fleet *fleet, const struct sha256_text *kind)
{
	struct error err;

	LIST_EACH(link, &fleet->pool->spares) {
		struct sandbox *spare = CONTAINER_OF(link, struct sandbox, spare_link);

		if (is_ready(spare) && is_of_kind(spare, kind) &&
		    sandbox_check_template(spare, &err) == 0) {
			pool_leave(spare);
			return spare;
		}
	}
	return NULL;
}

static void on_turn(struct timer *timer)
{
	task_go_on(CONTAINER_OF(timer, struct sandbox, overdue), AWAIT_STARTUP, NULL);
}

static int await_turn(struct sandbox *sandbox, struct task *task, struct error *err)
{
	timer_start(&sandbox->overdue, task->delay_ms, on_turn);
	return task_await(sandbox, AWAIT_STARTUP);
}

static int check_room(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return admit_on_host(sandbox->fleet, err);
}

static void on_kernel_started(void *sandbox, const struct call_end *end)
{
	task_go_on(sandbox, AWAIT_STARTUP, NULL);
}

static int start_kernel(struct sandbox *sandbox, struct task *task, struct error *err)
{
	static const struct call_ops ops = { .ended = on_kernel_started };
	const struct kind *kind = find_kind(sandbox);
	struct call *call;

	if (!kind || !kind->runs_python)
		return 0;
	return call_start_python(&(struct call_target){ sandbox, NULL, &ops, sandbox, &call }, err)
	               ?: task_await(sandbox, AWAIT_STARTUP);
}

static void on_unwanted(struct timer *timer)
{
	sandbox_kill(CONTAINER_OF(timer, struct sandbox, deadline), NULL);
}

static int shelve(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (step_check_up(sandbox, task, err) < 0)
		return err->code;
	sandbox->is_intact = true;
	return 0;
}

/* A client's own create will meet whatever was wrong, and be told. */
static int discard(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox_kill(sandbox, NULL);
	return 0;
}

static void make_spare(const struct sandbox *model, uint64_t delay_ms)
{
	static task_step *const steps[] = {
		await_turn, check_room,       step_open_template, step_await_seed, step_copy_seed,
		step_boot,  step_run_startup, step_release_seed,  start_kernel,    shelve,
		NULL
	};
	static task_step *const after_failure[] = { step_release_seed, discard, NULL };
	static const struct task_kind preparing = { NULL, steps, after_failure };
	struct sandbox *spare = sandbox_new_like(model);
	struct pool *pool = model->fleet->pool;

	spare->kind = model->kind;
	spare->info.rules = json_incref(model->info.rules);
	env_merge(&spare->own_env, &model->own_env);
	list_append(&pool->spares, &spare->spare_link);
	pool->count++;
	timer_start(&spare->deadline, KEPT_FOR_MS, on_unwanted);
	task_add(spare, &preparing, NULL)->delay_ms = delay_ms;
}

static void evict_another_kind(struct pool *pool, const struct sha256_text *kind)
{
	LIST_EACH(link, &pool->spares) {
		struct sandbox *spare = CONTAINER_OF(link, struct sandbox, spare_link);

		if (!is_of_kind(spare, kind)) {
			sandbox_kill(spare, NULL);
			return;
		}
	}
}

void pool_restock(const struct sandbox *model)
{
	struct fleet *fleet = model->fleet;
	struct pool *pool = fleet->pool;

	if (!*model->kind.text)
		return;
	if (!find_kind(model)) {
		pool->kinds[pool->kinds_seen++ % KINDS_MAX] = (struct kind){ model->kind };
		return;
	}
	if (pool->count == pool_size)
		evict_another_kind(pool, &model->kind);
	for (uint64_t turn = 1; pool->count < pool_size; turn++)
		make_spare(model, turn * STARTS_APART_MS);
}
