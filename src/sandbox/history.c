/* A sandbox's log and its metrics. Both drop their oldest entries. */
#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "sandbox/internal.h"

#define NOTES_MAX 200
#define NOTE_MAX 512
#define METRICS_MAX 720
#define GAUGE_EVERY_MS 5000
/* Processor time is counted in ticks, which over less time say little. */
#define GAUGE_APART_MS 1000

void sandbox_note(struct sandbox *sandbox, const char *format, ...)
{
	char text[NOTE_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (!sandbox->is_trial)
		log_event(sandbox->info.id, sandbox->fleet->policy->tenant, text);
	if (json_array_size(sandbox->notes) == NOTES_MAX)
		json_array_remove(sandbox->notes, 0);
	json_array_append_new(sandbox->notes, json_pack("[I, o]", (json_int_t)clock_unix_ms(),
	                                                json_text(span_of(text))));
}

void sandbox_merge_notes(struct sandbox *sandbox, json_t *notes)
{
	json_t *own = sandbox->notes, *note;
	size_t i;

	json_array_foreach(notes, i, note) {
		json_int_t time = json_integer_value(json_array_get(note, 0));
		size_t at = 0, place = 0;

		for (; at < json_array_size(own) && !json_equal(json_array_get(own, at), note);
		     at++)
			place += json_integer_value(json_array_get(json_array_get(own, at), 0)) <=
			         time;
		if (at == json_array_size(own))
			json_array_insert(own, place, note);
	}
	while (json_array_size(own) > NOTES_MAX)
		json_array_remove(own, 0);
}

size_t sandbox_count_notes(const struct sandbox *sandbox)
{
	return json_array_size(sandbox->notes);
}

const char *sandbox_read_note(const struct sandbox *sandbox, size_t index, uint64_t *unix_ms)
{
	const json_t *note = json_array_get(sandbox->notes, index);

	*unix_ms = (uint64_t)json_integer_value(json_array_get(note, 0));
	return json_string_value(json_array_get(note, 1)) ?: "";
}

static void gauge(struct sandbox *sandbox)
{
	uint64_t now_ms = clock_monotonic_ms(), spent_ms = now_ms - sandbox->gauged_ms;
	struct gauges gauges;

	sandbox->fleet->isolation->ops->gauge(sandbox->machine, &gauges);
	if (sandbox->has_metric && spent_ms < GAUGE_APART_MS) {
		sandbox->metrics[sandbox->metric_count - 1].gauges = gauges;
		return;
	}
	if (sandbox->metric_count == METRICS_MAX)
		memmove(sandbox->metrics, sandbox->metrics + 1,
		        --sandbox->metric_count * sizeof(*sandbox->metrics));

	uint64_t used_ms = gauges.cpu_ms - MIN(sandbox->gauged_cpu_ms, gauges.cpu_ms);
	APPEND(sandbox->metrics, sandbox->metric_count) =
		(struct sandbox_metric){ clock_unix_ms(),
		                         used_ms * 1000 / MAX(spent_ms, GAUGE_APART_MS), gauges };
	sandbox->has_metric = true;
	sandbox->gauged_ms = now_ms;
	sandbox->gauged_cpu_ms = gauges.cpu_ms;
}

static void on_metric_due(struct timer *timer)
{
	gauge(CONTAINER_OF(timer, struct sandbox, metric_due));
	timer_start(timer, GAUGE_EVERY_MS, on_metric_due);
}

void sandbox_begin_metrics(struct sandbox *sandbox, bool is_new)
{
	struct gauges gauges = { 0 };

	if (!is_new)
		sandbox->fleet->isolation->ops->gauge(sandbox->machine, &gauges);
	sandbox->has_metric = false;
	sandbox->gauged_ms = clock_monotonic_ms();
	sandbox->gauged_cpu_ms = gauges.cpu_ms;
	timer_start(&sandbox->metric_due, GAUGE_EVERY_MS, on_metric_due);
}

const struct sandbox_metric *sandbox_metrics(struct sandbox *sandbox, size_t *count)
{
	if (sandbox->state == SANDBOX_RUNNING)
		gauge(sandbox);
	return sandbox_past_metrics(sandbox, count);
}

const struct sandbox_metric *sandbox_past_metrics(const struct sandbox *sandbox, size_t *count)
{
	*count = sandbox->metric_count;
	return sandbox->metrics;
}
