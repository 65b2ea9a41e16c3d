#include "isolation/process/machine.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/linux.h"
#include "policy/quantity.h"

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

static void report_usage(struct monitor *monitor)
{
	struct process_machine *machine = CONTAINER_OF(monitor, struct process_machine, monitor);

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (monitor->usage.hits[limit] != machine->audited.hits[limit])
			egress_audit_limit(machine->base.isolation->egress, machine->id, limit,
			                   monitor->limits.of[limit]);
	machine->audited = monitor->usage;
	machine->events->measured(machine->owner, &monitor->usage);
}

void process_machine_init(struct process_machine *machine, struct isolation *isolation,
                          const struct machine_spec *spec, const struct cgroup_home *home)
{
	*machine = (struct process_machine){
		.base.isolation = isolation,
		.events = spec->events,
		.owner = spec->owner,
		.channel_fd = -1,
		.aliases_fd = -1,
		.is_setup = spec->is_setup,
	};
	snprintf(machine->id, sizeof(machine->id), "%s", spec->id);
	monitor_init(&machine->monitor, &spec->limits, home, &machine->cgroup);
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

static void on_status(struct watch *watch, uint32_t events)
{
	struct process_machine *machine = CONTAINER_OF(watch, struct process_machine, status);
	int r = spawn_read_status(watch->fd, &machine->monitor.handles, &machine->failure);

	if (r == -EAGAIN)
		return;
	watch_close(watch);
	/* A child that was killed half way says nothing, and sends no handles. */
	if (r < 0 || machine->monitor.handles.proc_fd < 0 || machine->stop_wanted ||
	    (machine->prepare && machine->prepare(machine, &machine->failure) < 0)) {
		sys_pidfd_kill(machine->exit.fd, SIGKILL);
		return;
	}
	take_handles(machine);
	monitor_start(&machine->monitor);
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
}

void process_machine_conclude(struct process_machine *machine)
{
	if (!machine->connected && !machine->failure.code && !machine->stop_wanted)
		error_format(
			&machine->failure, -ECHILD, false,
			"the sandbox was killed as it started; is --memory %s enough?",
			limit_format(LIMIT_MEMORY, machine->monitor.limits.of[LIMIT_MEMORY]).text);
	process_machine_let_go(machine);
	machine->events->stopped(machine->owner, machine->failure.code ? &machine->failure : NULL);
	machine->clean_up(machine);
}

/* PID 1 is the last to go, so nothing of the machine runs any more. */
static void on_exited(struct watch *watch, uint32_t events)
{
	struct process_machine *machine = CONTAINER_OF(watch, struct process_machine, exit);

	if (watch_active(&machine->status)) {
		spawn_read_status(machine->status.fd, &machine->monitor.handles, &machine->failure);
	} else if (machine->connected && !machine->stop_wanted) {
		monitor_refresh(&machine->monitor);
		report_usage(&machine->monitor);
	}
	process_machine_conclude(machine);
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
	struct process_machine *machine = CONTAINER_OF(timer, struct process_machine, measure_due);

	monitor_refresh(&machine->monitor);
	report_usage(&machine->monitor);
}

void process_machine_measure(struct machine *base, bool closely)
{
	struct process_machine *machine = process_machine_of(base);

	if (watch_active(&machine->exit) && machine->connected)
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
