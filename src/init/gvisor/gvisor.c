#include "init/gvisor/gvisor.h"

#include <poll.h>
#include <signal.h>

#include "base/fd.h"
#include "base/linux.h"
#include "base/loop.h"
#include "confine/freezer.h"
#include "confine/procs.h"
#include "link/piloting.h"

#define LISTEN_AGAIN_MS 10

static struct timer listen_again;
static int proc_fd = -1;
static pid_t agent_pid;
static struct ordered_plan ordered;
static struct freezer for_rest, for_freeze;

static int boot(struct error *err)
{
	proc_fd = fd_open(AT_FDCWD, "/proc", O_RDONLY | O_DIRECTORY, 0);
	if (proc_fd < 0)
		return error_sys(err, proc_fd, "cannot open /proc");
	link_unpark(init_link(), STDIN_FILENO, STDOUT_FILENO);
	return gvisor_arrange_mounts(err);
}

static int capture_network(const struct capture *capture, struct error *err)
{
	AUTO_CLOSE int dns_fd = capture_open_lookups();
	AUTO_CLOSE int tcp_fd = capture->connections ? capture_open_connections(AF_INET) : -1;

	if (dns_fd < 0 || (capture->connections && tcp_fd < 0))
		return error_sys(err, dns_fd < 0 ? dns_fd : tcp_fd,
		                 "cannot capture the sandbox's network");
	link_carry_out(init_link(), TAKE_FD(dns_fd), TAKE_FD(tcp_fd));
	return gvisor_divert_network(capture, err);
}

static void furnish(struct span fields)
{
	const struct limits limits = orders_read_limits(fields);
	struct error err;

	if (orders_read_plan(fields, &ordered, &err) < 0 ||
	    capture_network(&ordered.plan.capture, &err) < 0 ||
	    (agent_pid = gvisor_start_agent(ordered.plan, &limits, &err)) < 0 ||
	    gvisor_mend_stat(&err) < 0 || gvisor_cover_boot_id(&err) < 0) {
		init_order_done(&err);
		return;
	}
	init_watch_agent(agent_pid);
	gvisor_note_mounts(proc_fd);
	gvisor_limits_init(proc_fd, agent_pid, &limits,
	                   field_number(fields, ORDER_FLAGS, 0) & ORDER_REPORTS_STUCK);
	gvisor_limits_watch(true);
	init_order_done(NULL);
}

static int stop_all(struct freezer *freezer, struct error *err)
{
	int r;

	while ((r = freezer_step(freezer, proc_fd)) > 0)
		if (r == FREEZER_WAIT)
			poll(NULL, 0, 1);
	return r < 0 ? error_set(err, r, "the sandbox's processes keep waking one another") : 0;
}

/* Once restored, an older gVisor tells an epoll nothing of the host's descriptor until it is
 * polled. */
static void on_listen_again(struct timer *timer)
{
	poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, 1);
	timer_start(timer, LISTEN_AGAIN_MS, on_listen_again);
}

static void rest(struct span fields)
{
	struct error err;
	int r = stop_all(&for_rest, &err);

	if (r == 0 && !field_number(fields, PILOT_RESTS_ONLY, false))
		r = gvisor_make_saveable(proc_fd, &err);
	if (r == 0) {
		gvisor_limits_watch(false);
		timer_start(&listen_again, LISTEN_AGAIN_MS, on_listen_again);
	} else {
		freezer_thaw(&for_rest, proc_fd);
	}
	init_order_done(r < 0 ? &err : NULL);
}

/* gVisor takes its time and its randomness from the host as it goes, so neither needs renewing. */
static void wake(struct span fields)
{
	struct error err;
	int r = gvisor_divert_network(&ordered.plan.capture, &err);

	if (r == 0 && field_number(fields, ORDER_FLAGS, 0) & ORDER_IS_COPY)
		r = gvisor_renew_boot_id(&err);
	if (r == 0) {
		timer_stop(&listen_again);
		link_hold_sockets(init_link(), false);
		freezer_thaw(&for_rest, proc_fd);
		gvisor_limits_watch(true);
	}
	init_order_done(r < 0 ? &err : NULL);
}

static void freeze(struct span fields)
{
	bool frozen = field_number(fields, ORDER_FROZEN, false);
	struct error err;
	int r = frozen ? stop_all(&for_freeze, &err) : 0;

	if (frozen && r == 0)
		kill(agent_pid, SIGCONT);
	else
		freezer_thaw(&for_freeze, proc_fd);
	init_order_done(r < 0 ? &err : NULL);
}

/* They are stopped first, so that none can fork behind the sweep. */
static void cull(struct span fields)
{
	struct freezer freezer = { 0 };
	struct error err;
	int r = stop_all(&freezer, &err);
	AUTO_DIR DIR *all = dir_open(proc_fd, ".");

	for (struct proc proc; procs_next(all, &proc);)
		if (proc.pid != 1 && proc.pid != agent_pid)
			kill(proc.pid, SIGKILL);
	freezer_thaw(&freezer, proc_fd);
	init_order_done(r < 0 ? &err : NULL);
}

const struct platform gvisor_platform = {
	.boot = boot,
	.furnish = furnish,
	.renew = wake,
	.rest = rest,
	.wake = wake,
	.freeze = freeze,
	.cull = cull,
	.measure = gvisor_limits_measure,
	.agent_socket_name = "agent",
};
