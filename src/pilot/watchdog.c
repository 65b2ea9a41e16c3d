/*
 * Ends a sandbox whose kernel, hutch-init or VMM hangs. A busy guest still answers, since
 * hutch-init goes before all else in it.
 *
 * Time is counted in ticks. The pilot may be stopped along with the VMM, for any time, and that
 * then costs only one.
 */
#include "base/loop.h"
#include "pilot/pilot.h"

#define PATIENCE_MS 15000
#define EMULATED_PATIENCE_MS 45000
#define TICKS_PER_PATIENCE 6
#define PATIENCES_PER_REQUEST 40
/* A guest that may use only part of a core is that much slower, within reason. */
#define SLOWNESS_MAX 10

static struct timer tick;
static uint64_t tick_ms;
static enum vigil current_vigil = VIGIL_NONE;
static unsigned silent_ticks, busy_ticks;
static bool busy;

static void give_up(const char *what, unsigned ticks)
{
	struct error err;

	error_format(&err, -ETIMEDOUT, false, "the sandbox's kernel has hung: %s for %llu s", what,
	             (unsigned long long)((ticks * tick_ms + 999) / 1000));
	driver_inquest(&err);
}

static void on_tick(struct timer *timer)
{
	unsigned allowed = TICKS_PER_PATIENCE * current_vigil;

	silent_ticks =
		current_vigil == VIGIL_NONE || link_probe(pilot_link()) ? 0 : silent_ticks + 1;
	busy_ticks += busy;
	if (silent_ticks > allowed)
		give_up("it has not answered", allowed);
	else if (busy_ticks > TICKS_PER_PATIENCE * PATIENCES_PER_REQUEST)
		give_up("a request has been under way", busy_ticks - 1);
	else
		timer_start(timer, tick_ms, on_tick);
}

void watchdog_start(struct span fields)
{
	bool is_emulated = field_number(fields, FIELD_EMULATED, 0) != 0;
	uint64_t millicores = orders_read_limits(fields).of[LIMIT_CPUS];
	uint64_t patience_ms = (is_emulated ? EMULATED_PATIENCE_MS : PATIENCE_MS) * 1000ULL /
	                       MAX(MIN(millicores, 1000), 1000 / SLOWNESS_MAX);

	tick_ms = patience_ms / TICKS_PER_PATIENCE;
	timer_start(&tick, tick_ms, on_tick);
}

void watchdog_set_vigil(enum vigil vigil)
{
	if (TAKE(current_vigil, vigil) != vigil)
		silent_ticks = 0;
}

void watchdog_set_busy(bool is_busy)
{
	busy = is_busy;
	if (!busy)
		busy_ticks = 0;
}
