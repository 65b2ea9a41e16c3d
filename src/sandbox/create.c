/*
 * A new sandbox. The store hears of it once it is ready, and before its client does. Until then a
 * later server would find processes and files that have no record, and remove them.
 */
#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/admission.h"
#include "sandbox/pool.h"
#include "sandbox/seeding.h"
#include "sandbox/snapshot_parts.h"

static int copy_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	if (!task->snapshot)
		return 0;
	return task_tend_files(sandbox, (struct files_job){ FILES_COPY, sandbox->info.id,
	                                                    task->snapshot->files_id,
	                                                    sandbox_copy_budget(sandbox),
	                                                    .with_memory = sandbox->restores });
}

static int release_snapshot(struct sandbox *sandbox, struct task *task, struct error *err)
{
	snapshot_release(TAKE_PTR(task->snapshot));
	return 0;
}

/* If whoever asked has left, nobody knows its id. */
static int check_wanted(struct sandbox *sandbox, struct task *task, struct error *err)
{
	return list_empty(&task->waiters) ? error_set(err, -ECANCELED, "its client has left") : 0;
}

const uint64_t tally_bounds_ms[TALLY_BUCKETS] = { 5,   10,   25,   50,   100,   250,
	                                          500, 1000, 2500, 5000, 15000, 60000 };

static int count_created(struct sandbox *sandbox, struct task *task, struct error *err)
{
	struct tally *tally = &sandbox->fleet->tally;
	uint64_t spent_us = clock_monotonic_us() - task->began_us;

	if (sandbox->is_trial)
		return 0;
	tally->created++;
	tally->creating_us += spent_us;
	for (size_t i = 0; i < TALLY_BUCKETS; i++)
		tally->created_within[i] += spent_us <= tally_bounds_ms[i] * 1000;
	return 0;
}

const struct tally *fleet_tally(const struct fleet *fleet)
{
	return &fleet->tally;
}

static int give_up(struct sandbox *sandbox, struct task *task, struct error *err)
{
	sandbox->fleet->tally.failed += task->failure.code != -ECANCELED;
	if (sandbox->state == SANDBOX_STOPPING && sandbox->failure.code)
		task->failure = sandbox->failure;
	sandbox_kill(sandbox, NULL);
	return 0;
}

static task_step *const steps[] = {
	copy_snapshot, release_snapshot, step_await_seed,   step_copy_seed,
	step_boot,     step_run_startup, step_release_seed, step_begin_run,
	check_wanted,  step_go_live,     count_created,     NULL,
};
static task_step *const after_failure[] = { release_snapshot, step_release_seed, give_up, NULL };
static const struct task_kind creating = { NULL, steps, after_failure };

static int admit(struct fleet *fleet, const struct sandbox_request *request, struct error *err)
{
	int r = fleet_check_limits(fleet, &request->limits, err);

	if (r < 0 || request->is_trial)
		return r;
	if (fleet->closing)
		return error_set(err, -EAGAIN, "the server is shutting down");
	if (fleet->cluster && request->lifecycle.pauses &&
	    !cluster_template_keeps_files(fleet->cluster, request->template->name))
		return error_set(err, -ENOTSUP, NO_PAUSE_WITHOUT_STORAGE);
	if (fleet->count - pool_count(fleet) >= SANDBOXES_MAX)
		return error_set(
			err, -EAGAIN,
			"the server has %d sandboxes, which is the most; kill some, or wait",
			SANDBOXES_MAX);
	return fleet_check_rules(fleet, request->rules, err)
	               ?: admit_create(fleet, &request->limits, err);
}

static void take_origin(struct sandbox *sandbox, struct task *task,
                        const struct sandbox_request *request)
{
	struct snapshot *snapshot = request->snapshot;

	sandbox->info.template_name = xstrdup(request->template_name);
	sandbox->info.rules = json_incref(request->rules);
	if (request->template)
		sandbox->template = TAKE(*request->template, (struct template_handle){ 0 });
	snprintf(sandbox->record_id, sizeof(sandbox->record_id), "%s",
	         snapshot ? snapshot->record_id : sandbox->template.record.id);
	if (!snapshot)
		return;
	task->snapshot = snapshot_hold(snapshot);
	sandbox->files = FILES_COPIED;
	env_merge(&sandbox->own_env, &snapshot->env);
	sandbox->booted_with = sandbox_outfit(sandbox);
	sandbox->restores = snapshot->info.has_memory &&
	                    strcmp(snapshot->booted_with.text, sandbox->booted_with.text) == 0;
	sandbox_note(sandbox, "made from the snapshot %s, %s", snapshot->info.id,
	             sandbox->restores           ? "with its processes"
	             : snapshot->info.has_memory ? "but only from its files, as its size differs, "
	                                           "or the server's limits, mounts or host ports"
	                                         : "which has files only, and no processes");
}

int sandbox_begin(struct fleet *fleet, const struct sandbox_request *request, enum awaited awaited,
                  struct sandbox_waiter *waiter, struct sandbox **out, struct error *err)
{
	AUTO_JSON json_t *mounts = NULL;
	const struct protections *protections;
	enum level level;
	int r = fleet_choose_level(fleet, request, &level, &protections, err)
	                ?: fleet_resolve_mounts(fleet, request->mounts, &mounts, err)
	                ?: admit(fleet, request, err);

	if (r < 0)
		return r;

	const struct sha256_text kind =
		awaited ? (struct sha256_text){ "" } : pool_kind_of(fleet, request, level);
	struct sandbox *spare = pool_take(fleet, &kind);
	struct sandbox *sandbox = *out = spare ?: sandbox_new(fleet, NULL);
	struct sandbox_info *info = &sandbox->info;
	text_random(info->token, sizeof(info->token), ALPHABET_HEX);
	text_random(info->traffic_token, sizeof(info->traffic_token), ALPHABET_HEX);
	info->metadata = xstrdup(request->metadata);
	info->limits = request->limits;
	info->level = level;
	sandbox->protections = protections;
	info->lifecycle = request->lifecycle;
	info->mounts = TAKE_PTR(mounts);
	/* Servers that share sandboxes have only the time to order them by. */
	info->serial = fleet->last_serial =
		MAX(fleet->last_serial + 1, fleet->cluster ? clock_unix_ns() / 1000 : 0);
	sandbox_take_place(sandbox);
	sandbox->is_trial = request->is_trial;
	sandbox->kind = kind;
	sandbox_hold_volumes(sandbox);
	sandbox_note(sandbox, "created from the template %s%s", request->template_name,
	             spare ? ", out of the pool" : "");

	struct task *task = task_add(sandbox, &creating, waiter);
	task->lifetime_ms = request->limits.of[LIMIT_TIMEOUT];
	task->began_us = clock_monotonic_us();
	if (!spare) {
		take_origin(sandbox, task, request);
		env_merge(&sandbox->own_env, request->env);
	}
	pool_restock(sandbox);
	return task_await(sandbox, awaited);
}

int sandbox_create(struct fleet *fleet, const struct sandbox_request *request,
                   struct sandbox_waiter *waiter, struct error *err)
{
	struct sandbox *sandbox;

	return sandbox_begin(fleet, request, AWAIT_NOTHING, waiter, &sandbox, err);
}
