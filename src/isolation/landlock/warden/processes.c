/*
 * Guests have the caller's id and see the host's pids, so a call that names a process may proceed
 * only if that descends from the agent. A session is joined only by being born in it, and guests
 * are born in their own: a group that holds one guest holds nothing else.
 */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "confine/procs.h"
#include "isolation/landlock/warden/call.h"

#define IOPRIO_OF_PROCESS 1
#define REAP_AGAIN_MAX_US 10000

static void list_tree(pid_t top, struct proc_list *out)
{
	AUTO_FREE char *path = xformat("/proc/%d", top);
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0);

	procs_list(fd, out);
}

static int judge_process(const struct call *call, pid_t pid)
{
	if (pid == 0 || pid == call->thread)
		return CALL_PROCEED;

	int r = pid < 0 ? -ESRCH : procs_descends(pid, call->warden->agent);
	return r < 0 ? r : r ? CALL_PROCEED : -EPERM;
}

/* As kill() names them: a process, or with a minus a group. */
static int judge_target(const struct call *call, pid_t target)
{
	AUTO_PROCS struct proc_list tree = { 0 };

	if (target >= 0)
		return judge_process(call, target);
	list_tree(call->warden->agent, &tree);
	for (size_t i = 0; i < tree.count; i++)
		if (-tree.items[i].group == target && tree.items[i].group != tree.first)
			return CALL_PROCEED;
	return -ESRCH;
}

static int signal_every_guest(const struct call *call, int signal)
{
	AUTO_FREE char *status = xformat("/proc/%d/status", call->thread);
	AUTO_PROCS struct proc_list tree;
	uint64_t caller = 0;
	int r = -ESRCH;

	file_read_number(AT_FDCWD, status, "Tgid:", &caller);
	list_tree(call->warden->agent, &tree);
	for (size_t i = 0; i < tree.count; i++) {
		const struct proc *proc = &tree.items[i];

		if (proc->pid != tree.first && proc->pid != (pid_t)caller && r != -EINVAL)
			r = kill(proc->pid, signal) < 0 && errno == EINVAL ? -EINVAL : 0;
	}
	return r;
}

int processes_handle(const struct call *call)
{
	int first = (int)call->args[0], second = (int)call->args[1];

	switch (call->number) {
	case SYS_kill:
		return first == -1 ? signal_every_guest(call, second) : judge_target(call, first);
	case SYS_fcntl: /* F_SETOWN */
		return judge_target(call, (int)call->args[2]);
	case SYS_tkill:
	case SYS_tgkill:
	case SYS_rt_sigqueueinfo:
	case SYS_rt_tgsigqueueinfo:
	case SYS_prlimit64:
	case SYS_sched_setaffinity:
	case SYS_sched_setparam:
	case SYS_sched_setscheduler:
	case SYS_sched_setattr:
		return judge_process(call, first);
	case SYS_setpriority:
		if (first == PRIO_PGRP && second >= 0)
			return judge_target(call, -second);
		return first == PRIO_PROCESS ? judge_process(call, second) : -EPERM;
	case SYS_ioprio_set:
		return first == IOPRIO_OF_PROCESS ? judge_process(call, second) : -EPERM;
	case SYS_setsid:
	case SYS_setpgid:
		return CALL_PROCEED; /* trapped only so that they wait, once the run is ending */
	default:
		return CALL_UNKNOWN;
	}
}

/* A fork can outrun a walk of /proc, but not a signal to its group, which it can no longer leave.
 */
static void kill_by_walking(void)
{
	AUTO_PROCS struct proc_list tree;

	list_tree(getpid(), &tree);
	for (size_t i = 0; i < tree.count; i++) {
		const struct proc *proc = &tree.items[i];

		if (proc->group > 1 && proc->group != getpgrp())
			kill(-proc->group, SIGKILL);
		if (proc->pid != tree.first)
			kill(proc->pid, SIGKILL);
	}
}

/* False once there is no child left. */
static bool reap(void)
{
	pid_t pid;

	while ((pid = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
		;
	return pid == 0;
}

void warden_end_guests(const struct warden *warden)
{
	/* There is an agent only once we are in a domain, which then bounds this signal. */
	bool is_scoped = warden->agent > 0 && warden->orders.abi >= LANDLOCK_ABI_SCOPES;

	for (unsigned wait_us = 50;; wait_us = MIN(2 * wait_us, REAP_AGAIN_MAX_US)) {
		if (is_scoped)
			kill(-1, SIGKILL);
		else
			kill_by_walking();
		usleep(wait_us);
		if (!reap())
			return;
	}
}
