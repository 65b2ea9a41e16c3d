#include "isolation/landlock/machine.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/tree.h"
#include "confine/procs.h"
#include "isolation/landlock/summon.h"
#include "isolation/landlock/warden/protocol.h"

#define WEIGH_EVERY_MS 500
/* Weighing takes at most one part in this many of a processor's time. */
#define WEIGH_SHARE 20

static struct landlock_machine *machine_of(struct machine *base)
{
	return CONTAINER_OF(base, struct landlock_machine, base);
}

static void report_usage(struct monitor *monitor)
{
	struct landlock_machine *machine = CONTAINER_OF(monitor, struct landlock_machine, monitor);

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		if (monitor->usage.hits[limit] != machine->audited.hits[limit])
			egress_audit_limit(machine->base.isolation->egress, machine->id, limit,
			                   monitor->limits.of[limit]);
	machine->audited = monitor->usage;
	machine->events->measured(machine->owner, &monitor->usage);
}

static void weigh(struct job *job)
{
	static const char *const folders[] = { "home", "tmp", "shm" };
	struct landlock_machine *machine = CONTAINER_OF(job, struct landlock_machine, scales.job);
	uint64_t started_ms = clock_monotonic_ms(), bytes = 0;

	/* Two that are too deep to weigh must not add up to nothing. */
	ARRAY_EACH(name, folders)
		bytes += MIN(tree_measure(machine->site->folder.fd, *name), UINT64_MAX / 4);
	machine->scales.bytes = bytes;
	machine->scales.took_ms = clock_monotonic_ms() - started_ms;
}

static void on_weighing_due(struct timer *timer);

static void on_weighed(struct job *job)
{
	struct landlock_machine *machine = CONTAINER_OF(job, struct landlock_machine, scales.job);
	struct scales *scales = &machine->scales;
	struct usage *usage = &machine->monitor.usage;

	if (machine->stop_wanted)
		return;
	if (scales->bytes <= machine->monitor.limits.of[LIMIT_DISK]) {
		timer_start(&scales->due, MAX(WEIGH_EVERY_MS, WEIGH_SHARE * scales->took_ms),
		            on_weighing_due);
		return;
	}
	usage->hits[LIMIT_DISK]++;
	usage->stuck = LIMIT_DISK;
	report_usage(&machine->monitor);
}

static void on_weighing_due(struct timer *timer)
{
	struct scales *scales = CONTAINER_OF(timer, struct scales, due);

	scales->job = (struct job){ .run = weigh, .done = on_weighed };
	if (scales->worker || worker_new(&scales->worker) == 0) {
		worker_submit(scales->worker, &scales->job);
		return;
	}
	/* The guest may have used up the user's threads. */
	weigh(&scales->job);
	on_weighed(&scales->job);
}

static void on_started(struct landlock_machine *machine, pid_t agent)
{
	AUTO_FREE char *path = xformat("/proc/%d", agent);

	machine->monitor.handles.proc_fd = fd_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0);
	if (machine->monitor.handles.proc_fd < 0 || machine->stop_wanted) {
		shutdown(machine->link.fd, SHUT_WR);
		return;
	}
	machine->egress = egress_attach(machine->base.isolation->egress, machine->id, false, NULL,
	                                -1, TAKE_FD(machine->site->proxy_fd));
	machine->connected = true;
	monitor_start(&machine->monitor);
	if (machine->monitor.limits.of[LIMIT_DISK] != UNLIMITED)
		timer_start(&machine->scales.due, WEIGH_EVERY_MS, on_weighing_due);
	machine->events->connected(machine->owner, TAKE_FD(machine->channel_fd));
}

static void on_blocked(struct landlock_machine *machine, const struct sockaddr_in *address)
{
	bool is_local = ntohl(address->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	AUTO_FREE char *cure = xformat("--host-port %u", ntohs(address->sin_port));
	char host[INET_ADDRSTRLEN];

	inet_ntop(AF_INET, &address->sin_addr, host, sizeof(host));
	json_array_append_new(egress_blocked(machine->base.isolation->egress),
	                      json_pack("{s:s, s:i, s:s, s:s?}", "host", host, "port",
	                                ntohs(address->sin_port), "reason",
	                                is_local ? "that port is the host's"
	                                         : "at the landlock level, the only way out is the "
	                                           "proxy in $https_proxy",
	                                "cure", is_local ? cure : NULL));
}

/* For a warden that was killed. The agent still holds the guests together, as we hold its channel.
 */
static void end_guests(int proc_fd)
{
	for (bool any = true; any; usleep(1000)) {
		AUTO_PROCS struct proc_list tree;

		procs_list(proc_fd, &tree);
		any = false;
		for (size_t i = 0; i < tree.count; i++) {
			const struct proc *proc = &tree.items[i];

			if (proc->pid != tree.first && (!proc->dead || proc->threads > 1))
				any |= procs_signal(proc_fd, proc->pid, SIGKILL) == 0;
		}
	}
}

static void conclude(struct landlock_machine *machine)
{
	int status = 0;

	waitpid(machine->warden, &status, 0);
	if (status != 0 && machine->connected)
		end_guests(machine->monitor.handles.proc_fd);
	if (machine->connected && !machine->stop_wanted) {
		monitor_refresh(&machine->monitor);
		report_usage(&machine->monitor);
	}
	if (!machine->connected && !machine->failure.code && !machine->stop_wanted)
		error_format(&machine->failure, -ECHILD, false,
		             "the sandbox was killed as it started");
	machine->stop_wanted = true;
	watch_close(&machine->link);
	timer_stop(&machine->measure_due);
	timer_stop(&machine->scales.due);
	fd_close(&machine->channel_fd);
	egress_detach(TAKE_PTR(machine->egress));
	monitor_done(&machine->monitor);
	machine->events->stopped(machine->owner, machine->failure.code ? &machine->failure : NULL);
	machine->events->removed(machine->owner);
}

static void on_report(struct watch *watch, uint32_t events)
{
	struct landlock_machine *machine = CONTAINER_OF(watch, struct landlock_machine, link);
	struct warden_report report;
	ssize_t len = socket_receive(watch->fd, &report, sizeof(report), NULL, NULL, MSG_DONTWAIT);

	if (len == -EAGAIN)
		return;
	if (len != sizeof(report))
		conclude(machine);
	else if (report.kind == WARDEN_STARTED)
		on_started(machine, report.agent);
	else if (report.kind == WARDEN_BLOCKED)
		on_blocked(machine, &report.blocked);
	else
		machine->failure = report.failure;
}

int landlock_machine_start(struct landlock_machine *machine, struct isolation *isolation,
                           struct landlock_site *site, const struct machine_spec *spec,
                           struct error *err)
{
	struct limits limits = monitor_kernel_limits(&spec->limits);
	AUTO_CLOSE int ours = -1, theirs = -1;

	*machine = (struct landlock_machine){
		{ isolation }, site, spec->events, spec->owner, .channel_fd = -1,
	};
	snprintf(machine->id, sizeof(machine->id), "%s", spec->id);
	monitor_init(&machine->monitor, &spec->limits, &site->home, &machine->cgroup);
	machine->monitor.changed = report_usage;
	machine->monitor.scratch_is_disk = machine->monitor.reports_stuck = true;

	int r = socket_pair(SOCK_STREAM, &ours, &theirs);
	if (r < 0)
		return error_sys(err, r, "cannot create the sandbox's channel");
	if ((r = cgroup_claim(&site->home, &limits, &machine->cgroup, &machine->held, err)) < 0 ||
	    (r = warden_summon(site, &machine->monitor, theirs, &machine->warden, err)) < 0)
		return r;
	watch_start(&machine->link, r, EPOLLIN, on_report);
	machine->channel_fd = TAKE_FD(ours);
	/* The terminal must hang up when its user closes it, not when we do. */
	grants_done(&site->grants);
	cgroup_home_sweep(&site->home);
	private_folder_sweep(&site->folder);
	return 0;
}

void landlock_machine_done(struct landlock_machine *machine)
{
	if (machine->scales.worker)
		worker_free(TAKE_PTR(machine->scales.worker));
	cgroup_remove(&machine->cgroup);
	cgroup_home_done(&machine->held);
}

void landlock_machine_stop(struct machine *base)
{
	struct landlock_machine *machine = machine_of(base);

	machine->stop_wanted = true;
	if (watch_active(&machine->link))
		shutdown(machine->link.fd, SHUT_WR);
}

static void on_measure_due(struct timer *timer)
{
	struct landlock_machine *machine =
		CONTAINER_OF(timer, struct landlock_machine, measure_due);

	monitor_refresh(&machine->monitor);
	report_usage(&machine->monitor);
}

void landlock_machine_measure(struct machine *base, bool closely)
{
	struct landlock_machine *machine = machine_of(base);

	if (watch_active(&machine->link) && machine->connected)
		timer_start(&machine->measure_due, 0, on_measure_due);
}

int landlock_machine_freeze(struct machine *base, bool frozen)
{
	struct landlock_machine *machine = machine_of(base);

	return machine->connected ? monitor_freeze(&machine->monitor, frozen) : -EAGAIN;
}

void landlock_machine_set_rules(struct machine *base, json_t *client_rules)
{
	struct landlock_machine *machine = machine_of(base);

	if (machine->egress)
		egress_set_rules(machine->egress, client_rules);
}
