/*
 * What becomes of the sandboxes that an earlier server stored. It may have been killed at any
 * moment, and the host may have restarted since.
 */
#include "base/log.h"
#include "policy/quantity.h"
#include "sandbox/record.h"
#include "sandbox/task.h"

enum fate {
	FATE_RUNS,
	FATE_RESTS,
	FATE_ENDS,
	FATE_COUNT,
};

/* Returns -ESTALE if its processes have more than the server now gives. */
static int fit_under_ceiling(struct sandbox *sandbox, struct error *err)
{
	const struct limits *ceiling = fleet_ceiling(sandbox->fleet);
	struct sandbox_info *info = &sandbox->info;
	int r = sandbox_check_level(sandbox, err) ?: sandbox_check_template(sandbox, err);

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		if (info->limits.of[limit] > ceiling->of[limit] && limit != LIMIT_TIMEOUT) {
			r = error_set(err, -ESTALE, "its %s limit is above the server's new one",
			              limit_name(limit));
			if (TAKE(sandbox->has_image, false))
				sandbox_note(sandbox, "its memory was dropped: %s", err->text);
		}
		info->limits.of[limit] = MIN(info->limits.of[limit], ceiling->of[limit]);
	}
	if (!sandbox->rests)
		info->ends_ms = MIN(info->ends_ms, sandbox_latest_end_ms(sandbox));
	return r < 0 ? -ESTALE : 0;
}

/* Only to be paused: what its kernel has not written to its disk would be lost with it. */
static bool adopt_to_flush(struct sandbox *sandbox)
{
	struct error err;

	if (!level_has_own_kernel(sandbox->info.level) || !sandbox->protections)
		return false;
	sandbox->is_adopted_to_end = true;

	int r = sandbox_adopt_machine(sandbox, &err);
	sandbox->is_adopted_to_end = false;
	return r == 0;
}

static enum fate decide(struct sandbox *sandbox, const char *epoch, bool *is_stale)
{
	struct error err;
	int r = fit_under_ceiling(sandbox, &err);
	bool is_over = sandbox->info.ends_ms <= clock_unix_ms();

	if (sandbox->is_dirty && strcmp(epoch, sandbox->fleet->isolation->epoch) != 0) {
		bool is_kept = sandbox->rests || sandbox->info.lifecycle.pauses;
		const char *outcome = is_kept ? "what it wrote since its last pause may be damaged"
		                              : "its files are lost";

		log_line("sandbox %s was not paused when the host went down, so %s",
		         sandbox->info.id, outcome);
		if (!is_kept)
			return FATE_ENDS;
		sandbox->has_image = false;
		sandbox_note(sandbox, "it was not paused when the host went down, so %s", outcome);
	}
	if (!sandbox->rests && is_over && !sandbox->info.lifecycle.pauses)
		return FATE_ENDS;
	sandbox_hold_volumes(sandbox);
	if (!sandbox->is_intact)
		r = -ESRCH;
	else if (r == 0)
		r = sandbox_adopt_machine(sandbox, &err);
	sandbox->is_intact = r == 0 || (r == -ESTALE && adopt_to_flush(sandbox));
	if (r == -ESTALE && !sandbox->has_image) {
		log_line("sandbox %s is paused, with only its files: %s", sandbox->info.id,
		         err.text);
		sandbox_note(sandbox, "paused by a restart of the server, with only its files: %s",
		             err.text);
		*is_stale = true;
	}
	if (r == -ESRCH && !sandbox->rests && !sandbox->info.lifecycle.pauses)
		return FATE_ENDS;
	return r == 0 && !sandbox->rests ? FATE_RUNS : FATE_RESTS;
}

static void run_on(struct sandbox *sandbox)
{
	struct error err;

	sandbox->state = SANDBOX_RUNNING;
	sandbox_note(sandbox, "the server has restarted, and has taken the sandbox over");
	if (sandbox_reconnect(sandbox, &err) < 0)
		sandbox_abort(sandbox, err.text);
	else
		step_go_live(sandbox, NULL, &err);
}

void fleet_adopt(struct fleet *fleet, json_t *records)
{
	size_t counts[FATE_COUNT] = { 0 }, i;
	json_t *record;

	json_array_foreach(records, i, record) {
		struct sandbox *sandbox =
			sandbox_from_record(fleet, json_get_string(record, "id"), record);
		bool is_stale = false;
		enum fate fate = decide(sandbox, json_get_string(record, "epoch") ?: "", &is_stale);

		counts[fate]++;
		if (fate == FATE_RUNS) {
			run_on(sandbox);
		} else if (fate == FATE_RESTS) {
			sandbox->state = SANDBOX_PAUSED;
			sandbox_force_pause(sandbox, sandbox->rests && !is_stale);
		} else {
			store_put(fleet->store,
			          &(struct store_change){ TABLE_SANDBOXES, sandbox->info.id },
			          SPAN(""));
			sandbox_free(sandbox);
		}
	}
	if (json_array_size(records) > 0)
		log_line("of an earlier server's sandboxes, %zu run on, %zu are paused and %zu "
		         "have ended",
		         counts[FATE_RUNS], counts[FATE_RESTS], counts[FATE_ENDS]);
}
