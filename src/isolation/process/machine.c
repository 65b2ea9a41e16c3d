#include "isolation/process/machine.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "link/driving.h"
#include "policy/quantity.h"

#define REASON_MAX KIB

void protections_init(struct protections *out, const struct ids *ids,
                      const struct cgroup_home *home)
{
	static const char *const id_names[] = {
		[IDS_SINGLE] = "single",
		[IDS_RESERVED] = "reserved",
		[IDS_SUBORDINATE] = "subordinate",
	};

	*out = (struct protections){ .level = "process", .ids = id_names[ids->kind] };
	monitor_describe(home, out);
}

struct capture capture_for(const struct network *network, bool has_network)
{
	return (struct capture){ true, has_network, network->host_ports, network->host_port_count };
}

/* The guest's own account can add to what the walls have seen, but hide nothing. */
static void add_guests_account(struct usage *usage, const struct measures *guest)
{
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		usage->hits[limit] += MIN(guest->hits[limit], UINT32_MAX);
	usage->peak_memory = MIN(guest->peak_memory, INT64_MAX) ?: usage->peak_memory;
	usage->disk_full |= guest->disk_full != 0;
	if (usage->stuck == LIMIT_COUNT)
		usage->stuck = (enum limit)guest->stuck;
}

static void fail_boot(struct process_machine *machine, const struct error *err)
{
	if (!machine->failure.code)
		machine->failure = *err;
	sys_pidfd_kill(machine->exit.fd, SIGKILL);
}

static void report_usage(struct monitor *monitor)
{
	struct process_machine *machine = CONTAINER_OF(monitor, struct process_machine, monitor);
	struct usage usage = monitor->usage;
	struct error err;

	/* Its owner has yet to hear that it runs, and so cannot end it. */
	if (buf_len(&machine->boot) > 0) {
		if (usage.stuck == LIMIT_COUNT)
			return;
		error_format(&err, -EDQUOT, false,
		             "the sandbox kept going past its %s limit as it started; raise --%s",
		             limit_name(usage.stuck), limit_name(usage.stuck));
		fail_boot(machine, &err);
		return;
	}
	if (machine->pilot)
		add_guests_account(&usage, pilot_measures(machine->pilot));
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (usage.hits[limit] != machine->audited.hits[limit])
			egress_audit_limit(machine->base.isolation->egress, machine->id, limit,
			                   machine->limits.of[limit]);
	machine->audited = usage;
	machine->events->measured(machine->owner, &usage);
}

static void measure_now(void *owner)
{
	struct process_machine *machine = owner;

	monitor_refresh(&machine->monitor);
	report_usage(&machine->monitor);
}

void process_machine_init(struct process_machine *machine, struct isolation *isolation,
                          const struct machine_spec *spec, const struct limits *of_walls,
                          const struct cgroup_home *home)
{
	*machine = (struct process_machine){
		.base.isolation = isolation,
		.events = spec->events,
		.owner = spec->owner,
		.limits = spec->limits,
		.channel_fd = -1,
		.aliases_fd = -1,
		.is_setup = spec->is_setup,
	};
	snprintf(machine->id, sizeof(machine->id), "%s", spec->id);
	monitor_init(&machine->monitor, of_walls, home, &machine->cgroup);
	machine->monitor.changed = report_usage;
}

static void take_handles(struct process_machine *machine)
{
	struct handles *handles = &machine->monitor.handles;

	machine->egress = egress_attach(machine->base.isolation->egress, machine->id,
	                                machine->is_setup, machine->client_rules,
	                                TAKE_FD(handles->dns_fd), TAKE_FD(handles->tcp_fd));
	egress_keep_aliases_in(machine->egress, machine->aliases_fd);
	if (machine->root_fd)
		*machine->root_fd = TAKE_FD(handles->root_fd);
	machine->connected = true;
}

static void on_booted(void *owner, struct span reply, const struct error *err)
{
	struct process_machine *machine = owner;
	struct span reason;

	if (err)
		fail_boot(machine, err);
	if (machine->failure.code || machine->stop_wanted || machine->has_exited)
		return;
	machine->base.is_restored = field_number(buf_span(&machine->boot), FIELD_RESTORE, 0) &&
	                            field_number(reply, FIELD_RESTORE, 0);
	if (field_find(reply, FIELD_NOT_RESTORED, &reason))
		machine->unrestored = span_dup(span_head(reason, REASON_MAX));
	machine->base.unrestored = machine->base.unrestored ?: machine->unrestored;
	buf_done(&machine->boot);
	if (machine->base.is_restored)
		pilot_start_counting(machine->pilot);
	else
		pilot_refresh(machine->pilot);
	machine->events->connected(machine->owner, TAKE_FD(machine->channel_fd));
}

static void on_status(struct watch *watch, uint32_t events)
{
	struct process_machine *machine = CONTAINER_OF(watch, struct process_machine, status);
	int r = spawn_read_status(watch->fd, &machine->monitor.handles, &machine->failure);

	if (r == -EAGAIN)
		return;
	watch_close(watch);
	/* A child that was killed half way says nothing, and sends no handles. */
	if (r < 0 || machine->monitor.handles.proc_fd < 0 || machine->stop_wanted ||
	    (machine->pilot && pilot_has_ended(machine->pilot)) ||
	    (machine->prepare && machine->prepare(machine, &machine->failure) < 0)) {
		sys_pidfd_kill(machine->exit.fd, SIGKILL);
		return;
	}
	take_handles(machine);
	monitor_start(&machine->monitor);
	if (machine->pilot)
		pilot_ask(machine->pilot, FRAME_BOOT, buf_span(&machine->boot), on_booted);
	else
		machine->events->connected(machine->owner, TAKE_FD(machine->channel_fd));
}

void process_machine_let_go(struct process_machine *machine)
{
	machine->stop_wanted = true;
	watch_close(&machine->status);
	watch_close(&machine->exit);
	timer_stop(&machine->measure_due);
	fd_close(&machine->channel_fd);
	egress_detach(TAKE_PTR(machine->egress));
	fd_close(&machine->aliases_fd);
	json_decref(TAKE_PTR(machine->client_rules));
	monitor_done(&machine->monitor);
	pilot_free(TAKE_PTR(machine->pilot));
	buf_done(&machine->boot);
	machine->base.unrestored = NULL;
	free(TAKE_PTR(machine->unrestored));
}

void process_machine_reset(struct process_machine *machine, const struct cgroup_home *home)
{
	json_t *rules = TAKE_PTR(machine->client_rules);
	const struct limits of_walls = machine->monitor.limits;

	process_machine_let_go(machine);
	monitor_init(&machine->monitor, &of_walls, home, &machine->cgroup);
	machine->monitor.changed = report_usage;
	machine->client_rules = rules;
	machine->connected = machine->stop_wanted = machine->has_exited = false;
	machine->failure.code = 0;
}

void process_machine_conclude(struct process_machine *machine)
{
	bool is_up = machine->connected && buf_len(&machine->boot) == 0;

	if (!is_up && !machine->stop_wanted && machine->retry && machine->retry(machine))
		return;
	if (!is_up && !machine->failure.code && !machine->stop_wanted)
		error_format(&machine->failure, -ECHILD, false,
		             "the sandbox was killed as it started; is --memory %s enough?",
		             limit_format(LIMIT_MEMORY, machine->limits.of[LIMIT_MEMORY]).text);
	process_machine_let_go(machine);
	machine->events->stopped(machine->owner, machine->failure.code ? &machine->failure : NULL);
	machine->clean_up(machine);
}

static void conclude_after_exit(struct process_machine *machine)
{
	if (machine->connected && !machine->stop_wanted)
		measure_now(machine);
	/* However the pilot saw it end, that is a sandbox lost to its memory limit. */
	if (machine->pilot && machine->failure.code &&
	    machine->monitor.usage.hits[LIMIT_MEMORY] > 0)
		machine->failure.code = -EPIPE;
	process_machine_conclude(machine);
}

/* PID 1 is the last to go, so nothing of the machine runs any more. */
static void on_exited(struct watch *watch, uint32_t events)
{
	struct process_machine *machine = CONTAINER_OF(watch, struct process_machine, exit);

	if (watch_active(&machine->status))
		spawn_read_status(machine->status.fd, &machine->monitor.handles, &machine->failure);
	if (machine->pilot && machine->connected && !machine->stop_wanted &&
	    pilot_hear_out(machine->pilot)) {
		machine->has_exited = true;
		watch_set(watch, 0);
		return;
	}
	conclude_after_exit(machine);
}

static void on_pilot_measured(void *owner)
{
	if (((struct process_machine *)owner)->connected)
		measure_now(owner);
}

static void on_pilot_ended(void *owner, const struct error *err)
{
	struct process_machine *machine = owner;

	if (err && !machine->failure.code && !machine->stop_wanted)
		machine->failure = *err;
	if (machine->has_exited)
		conclude_after_exit(machine);
	else if (watch_active(&machine->exit) && machine->connected)
		sys_pidfd_kill(machine->exit.fd, SIGKILL);
}

void process_machine_take_pilot(struct process_machine *machine, int control_fd, bool is_emulated)
{
	static const struct pilot_ops ops = { on_pilot_measured, on_pilot_ended };

	machine->pilot = pilot_new(control_fd, is_emulated, &ops, machine);
	machine->monitor.first_is_guest = true;
}

void process_machine_attach(struct process_machine *machine, int pidfd, int status_fd)
{
	watch_start(&machine->exit, pidfd, EPOLLIN, on_exited);
	watch_start(&machine->status, status_fd, EPOLLIN, on_status);
	if (machine->stop_wanted)
		sys_pidfd_kill(pidfd, SIGKILL);
}

void process_machine_adopt(struct process_machine *machine, int pidfd)
{
	watch_start(&machine->exit, pidfd, EPOLLIN, on_exited);
	take_handles(machine);
	monitor_resume(&machine->monitor);
	/* What its limits stopped before is no news. */
	monitor_refresh(&machine->monitor);
	machine->audited = machine->monitor.usage;
}

void process_machine_stop(struct machine *base)
{
	struct process_machine *machine = process_machine_of(base);

	machine->stop_wanted = true;
	if (watch_active(&machine->exit))
		sys_pidfd_kill(machine->exit.fd, SIGKILL);
}

static void on_measure_due(struct timer *timer)
{
	measure_now(CONTAINER_OF(timer, struct process_machine, measure_due));
}

void process_machine_measure(struct machine *base, bool closely)
{
	struct process_machine *machine = process_machine_of(base);

	if (!watch_active(&machine->exit) || !machine->connected)
		return;
	/* One that has been given up on must not gain time by being slow to answer. */
	if (machine->pilot && !machine->is_resting && machine->monitor.usage.stuck == LIMIT_COUNT)
		pilot_measure(machine->pilot);
	else
		timer_start(&machine->measure_due, 0, on_measure_due);
}

int process_machine_freeze(struct machine *base, bool frozen)
{
	struct process_machine *machine = process_machine_of(base);

	return machine->connected ? monitor_freeze(&machine->monitor, frozen) : -EAGAIN;
}

void process_machine_set_rules(struct machine *base, json_t *client_rules)
{
	struct process_machine *machine = process_machine_of(base);

	json_decref(TAKE(machine->client_rules, json_incref(client_rules)));
	if (machine->egress)
		egress_set_rules(machine->egress, client_rules);
}
