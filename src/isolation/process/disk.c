/*
 * The disk limit of a writable layer, which no quota backs. RLIMIT_FSIZE caps each file, and this
 * polls for the sum.
 *
 * Walking a layer is slow, and asking how full the whole file system is costs nothing. No layer can
 * have grown by more than the file system has, so one is walked only when that could put it over
 * its limit. Deletions elsewhere can hide growth, so each is also walked now and then, and
 * when a command has failed.
 */

#include "base/log.h"
#include "confine/procs.h"
#include "isolation/process/kept.h"

#define POLL_MS 100
#define QUICK_WEIGHING_MS 50
#define WEIGH_AT_LEAST_EVERY_MS 30000
/* A sandbox that grows this many times while over its limit is given up on. */
#define OFFENCES_MAX 5
/* A layer that cannot be weighed this many times in a row counts as full, and as growing. */
#define FAILURES_MAX 3

void disk_punish(struct kept_machine *machine, unsigned *offences)
{
	struct monitor *monitor = &machine->base.monitor;

	/* Commands that only delete may still run. */
	if (!machine->level)
		procs_signal_guests(monitor->handles.proc_fd, SIGKILL);
	else if (!machine->base.is_resting && machine->base.pilot)
		pilot_ask(machine->base.pilot, FRAME_CULL, SPAN(""), NULL);
	monitor->usage.hits[LIMIT_DISK]++;
	machine->blamed_at_growth = machine->kept->growth.total;
	if (++*offences >= OFFENCES_MAX)
		monitor->usage.stuck = LIMIT_DISK;
}

/* A tree that is too deep to walk always weighs the same, so all growth is taken for its own. */
static bool has_grown(const struct kept_machine *machine, uint64_t weight)
{
	uint64_t limit = machine->base.monitor.limits.of[LIMIT_DISK];

	return weight > machine->weight ||
	       (weight >= INT64_MAX &&
	        machine->kept->growth.total - machine->blamed_at_growth >= limit);
}

/* What a driver writes counts only beyond what it has reason to. */
static uint64_t add_up(const struct kept_machine *machine, struct span reply)
{
	uint64_t layer = MIN(field_number(reply, FIELD_SIZE, 0), INT64_MAX);
	uint64_t own = MIN(field_number(reply, KEEPER_OWN_BYTES, 0), INT64_MAX);
	uint64_t unlinked = procs_unlinked_bytes(machine->base.monitor.handles.proc_fd);

	*(machine->fitting.size.disk_bytes ? &own : &layer) += unlinked;
	own -= MIN(machine->fitting.own_bytes, own);
	return MIN(layer, UNLIMITED - own) + own;
}

/* Both return whether it has grown. */
static bool take_weight(struct kept_machine *machine, uint64_t weight)
{
	bool grew = has_grown(machine, weight);

	machine->weight = weight;
	machine->weighed_at_growth = machine->asked_at_growth;
	machine->weighing_failures = 0;
	return grew;
}

static bool note_failure(struct kept_machine *machine, const struct error *err)
{
	uint64_t limit = machine->base.monitor.limits.of[LIMIT_DISK];

	if (limit == UNLIMITED || ++machine->weighing_failures < FAILURES_MAX)
		return false;
	if (machine->weighing_failures == FAILURES_MAX)
		log_line("cannot weigh sandbox %s, so its disk counts as full: %s",
		         machine->base.id, err->text);
	machine->weight = MAX(machine->weight, limit);
	return true;
}

static void on_weighed(struct keeper_call *call, struct span reply, struct fds *fds,
                       const struct error *err)
{
	struct kept_machine *machine = CONTAINER_OF(call, struct kept_machine, weighing);
	struct monitor *monitor = &machine->base.monitor;

	machine->being_weighed = false;
	machine->weighing_took_ms = clock_monotonic_ms() - machine->weighed_ms;
	if (machine->is_over) {
		kept_machine_settle(machine);
		return;
	}
	if (machine->base.stop_wanted)
		return;

	bool grew = err ? note_failure(machine, err) : take_weight(machine, add_up(machine, reply));
	monitor->usage.disk_full = machine->weight >= monitor->limits.of[LIMIT_DISK];
	if (!monitor->usage.disk_full)
		machine->disk_offences = 0;
	else if (grew)
		disk_punish(machine, &machine->disk_offences);
	if (TAKE(machine->weigh_again, false))
		disk_measure(machine, true);
	else
		process_machine_measure(&machine->base.base, false);
}

void disk_weigh(struct kept_machine *machine)
{
	machine->being_weighed = true;
	machine->asked_at_growth = machine->kept->growth.total;
	machine->weighed_ms = clock_monotonic_ms();
	machine->weighing = (struct keeper_call){ .request = KEEPER_MEASURE, .done = on_weighed };
	field_add_text(&machine->weighing.fields, FIELD_ID, machine->base.id);
	keeper_submit(kept_template_janitor(machine->template), &machine->weighing);
}

static uint64_t possible_growth(const struct kept_machine *machine)
{
	return machine->kept->growth.total - machine->weighed_at_growth;
}

static bool could_be_full(const struct kept_machine *machine)
{
	uint64_t limit = machine->base.monitor.limits.of[LIMIT_DISK];

	return machine->weight >= limit || machine->weight + possible_growth(machine) >= limit;
}

static bool is_due(const struct kept_machine *machine, uint64_t now_ms)
{
	uint64_t limit = machine->base.monitor.limits.of[LIMIT_DISK];

	if (!machine->base.connected || machine->base.stop_wanted || machine->being_weighed ||
	    limit == UNLIMITED || !possible_growth(machine))
		return false;
	/* A guest that wakes itself can write a lot before that is noticed. */
	if (machine->is_stilled)
		return possible_growth(machine) >= limit;
	return could_be_full(machine) || now_ms - machine->weighed_ms > WEIGH_AT_LEAST_EVERY_MS;
}

static void on_poll(struct timer *timer)
{
	struct kept *kept = CONTAINER_OF(timer, struct kept, disk_poll);
	uint64_t now_ms = clock_monotonic_ms();

	filesystem_note_growth(kept->layers_fd, &kept->growth);
	LIST_EACH(link, &kept->machines) {
		struct kept_machine *machine = CONTAINER_OF(link, struct kept_machine, link);

		if (is_due(machine, now_ms))
			disk_weigh(machine);
	}
	if (!list_empty(&kept->machines))
		timer_start(timer, POLL_MS, on_poll);
}

void disk_watch(struct kept *kept, struct kept_machine *machine)
{
	filesystem_note_growth(kept->layers_fd, &kept->growth);
	machine->weighed_at_growth = machine->blamed_at_growth = kept->growth.total;
	machine->weighed_ms = clock_monotonic_ms();
	if (!timer_active(&kept->disk_poll))
		timer_start(&kept->disk_poll, POLL_MS, on_poll);
}

void disk_measure(struct kept_machine *machine, bool closely)
{
	bool is_cheap = machine->weighing_took_ms <= QUICK_WEIGHING_MS &&
	                machine->base.monitor.limits.of[LIMIT_DISK] != UNLIMITED;

	filesystem_note_growth(machine->kept->layers_fd, &machine->kept->growth);
	if (machine->being_weighed)
		machine->weigh_again = true;
	else if ((could_be_full(machine) || (closely && is_cheap)) && !machine->base.stop_wanted)
		disk_weigh(machine);
	else
		process_machine_measure(&machine->base.base, false);
}
