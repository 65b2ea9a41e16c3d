#include "agent/supervisor.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "confine/procs.h"

#define END_TREE SIGUSR1

static void kill_children(void)
{
	AUTO_DIR DIR *all = dir_open(AT_FDCWD, "/proc");
	struct proc proc;

	while (procs_next(all, &proc))
		if (proc.parent == getpid())
			kill(proc.pid, SIGKILL);
}

/* Each generation that dies hands us the next. */
static void end_tree(pid_t leader)
{
	kill(-leader, SIGKILL);
	do {
		while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
			;
		kill_children();
	} while (waitpid(-1, NULL, __WALL) > 0);
}

static int await_leader(pid_t leader)
{
	sigset_t awaited;
	siginfo_t info;
	int status;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, END_TREE);
	for (;;) {
		if (sigwaitinfo(&awaited, &info) == END_TREE && info.si_pid == 1) {
			end_tree(leader);
			return SIGKILL;
		}
		for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;)
			if (pid == leader && !WIFSTOPPED(status))
				return status;
	}
}

static _Noreturn void supervise(const struct launch *launch, int report_fd)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
	prctl(PR_SET_NAME, "hutch-command", 0, 0, 0);

	/* The command may kill us the moment that it runs, so it gives its pid itself, before. */
	struct launch announcing = *launch;
	announcing.announce_fd = report_fd;

	struct launch_result result = launch_run(&announcing);
	fd_close_others(STDERR_FILENO + 1, &report_fd, 1);
	fd_write_all(report_fd, (struct span){ (char *)&result, sizeof(result) });
	if (result.code == 0) {
		int status = await_leader(result.pid);

		fd_write_all(report_fd, (struct span){ (char *)&status, sizeof(status) });
	}
	_exit(0);
}

struct launch_result supervisor_start(struct supervisor *out, const struct launch *launch)
{
	struct launch_result result = { .code = -ECHILD, .stage = STAGE_PREPARE };
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0) {
		result.code = last_errno();
		return result;
	}
	AUTO_CLOSE int report_fd = ends[0];
	pid_t pid = fork();
	if (pid == 0)
		supervise(launch, ends[1]);
	if (pid < 0)
		result.code = last_errno();
	close(ends[1]);
	/* An announcement has no stage. The supervisor's own word follows it, if it lives. */
	while (pid > 0 && read(report_fd, &result, sizeof(result)) > 0 && result.stage == 0)
		;
	if (result.code == 0)
		*out = (struct supervisor){ pid, TAKE_FD(report_fd) };
	return result;
}

void supervisor_end_tree(const struct supervisor *supervisor)
{
	kill(supervisor->pid, END_TREE);
	kill(supervisor->pid, SIGCONT);
}

int supervisor_finish(struct supervisor *supervisor)
{
	AUTO_CLOSE int fd = TAKE_FD(supervisor->report_fd);
	int status;

	return read(fd, &status, sizeof(status)) == sizeof(status) ? status : SIGKILL;
}
