#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/linux.h"
#include "init/gvisor/gvisor.h"
#include "link/gvisor.h"

struct start {
	struct plan plan;
	int socket_fd, status_fd;
};

static int start_session(struct start *start)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	return setsid() < 0 ? last_errno() : SYS(chdir, "/");
}

static int mount_proc(struct start *start)
{
	return SYS(mount, "proc", "/proc", "proc", MS_NOEXEC, NULL);
}

/* So that root, who owns all the guest's files, goes by the guest's numbers. */
static int rename_root(struct start *start)
{
	struct creds *creds = &start->plan.creds;

	if (!getenv(GVISOR_ONE_ID))
		return 0;
	creds->set_groups = false;
	if (creds->uid == 0 && creds->gid == 0)
		return 0;

	int r = SYS(unshare, CLONE_NEWUSER);
	if (r == 0 && access("/proc/self/setgroups", F_OK) == 0)
		r = file_write(AT_FDCWD, "/proc/self/setgroups", "deny");
	if (r == 0)
		r = file_write(AT_FDCWD, "/proc/self/uid_map", "%u 0 1", creds->uid);
	return r < 0 ? r : file_write(AT_FDCWD, "/proc/self/gid_map", "%u 0 1", creds->gid);
}

static int seal_descriptors(struct start *start)
{
	int null_fd = fd_open(AT_FDCWD, "/dev/null", O_RDWR, 0);

	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (null_fd < 0 || dup2(null_fd, fd) < 0)
			return null_fd < 0 ? null_fd : last_errno();
	/* The loop's descriptors came first, so neither of these is there. */
	if (dup2(start->socket_fd, AGENT_FD) < 0)
		return last_errno();
	fd_close_others(AGENT_FD + 1, &start->status_fd, 1);
	return 0;
}

static int load_filters(struct start *start)
{
	int r = filter_load(start->plan.filter);

	return r < 0 || !start->plan.sealed ? r : filter_load(FILTER_SEAL);
}

static int apply_rlimits(struct start *start)
{
	return rlimits_apply(&start->plan.rlimits);
}

static int drop_privileges(struct start *start)
{
	struct creds *creds = &start->plan.creds;

	/* In an older gVisor, only root can take a capability through exec. */
	if (creds->uid != 0 && creds->held &&
	    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, 0, 0, 0) < 0)
		creds->bounding = creds->held = 0;
	return creds_drop(creds);
}

static int execute(struct start *start)
{
	return sys_result(execve(start->plan.argv[0], start->plan.argv, start->plan.envp));
}

static const struct {
	const char *what;
	int (*run)(struct start *start);
} child_steps[] = {
	{ "start a session", start_session },     { "mount /proc", mount_proc },
	{ "set resource limits", apply_rlimits }, { "take the sandbox's ids", rename_root },
	{ "seal descriptors", seal_descriptors }, { "load the seccomp filter", load_filters },
	{ "drop privileges", drop_privileges },   { "start the agent", execute },
};

static _Noreturn void run_child(struct start *start)
{
	struct error err = { 0 };

	ARRAY_EACH(step, child_steps) {
		int r = step->run(start);

		if (r < 0) {
			error_format(&err, r, true, "cannot %s under gVisor", step->what);
			break;
		}
	}
	fd_write_all(start->status_fd, (struct span){ (char *)&err, sizeof(err) });
	_exit(125);
}

static void add_rlimits(struct plan *plan, const struct limits *limits)
{
	/* They are counted by user. The agent is one more, and so are we if we are that user. */
	uint64_t ours = getenv(GVISOR_ONE_ID) || (plan->creds.uid == 0 && !plan->sealed) ? 2 : 1;

	if (limits->of[LIMIT_PIDS] != UNLIMITED)
		plan->rlimits.processes = limits->of[LIMIT_PIDS] + ours;
	/* Only a server's are sealed. A run's disk is the size of its tmpfs. */
	if (plan->sealed)
		plan->rlimits.file_bytes = limits->of[LIMIT_DISK];
}

pid_t gvisor_start_agent(struct plan plan, const struct limits *limits, struct error *err)
{
	AUTO_CLOSE int socket_fd = init_make_agent_socket(&plan, err);
	int ends[2];

	if (socket_fd < 0)
		return socket_fd;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_errno(err, "cannot start the agent");
	add_rlimits(&plan, limits);

	AUTO_CLOSE int status_fd = ends[0];
	pid_t pid = SYS(clone, CLONE_NEWPID | SIGCHLD, NULL, NULL, NULL, NULL);
	if (pid == 0)
		run_child(&(struct start){ plan, socket_fd, ends[1] });
	close(ends[1]);
	if (pid < 0)
		return error_sys(err, pid, "cannot start the agent");
	return read(status_fd, err, sizeof(*err)) == sizeof(*err) ? err->code : pid;
}
