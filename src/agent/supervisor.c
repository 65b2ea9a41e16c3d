#include "agent/supervisor.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/kin.h"
#include "base/fd.h"
#include "confine/procs.h"

#define END_TREE SIGUSR1
/* These queue up in order, each with its `move` bits. */
#define MOVE SIGRTMIN
/* With the signal that the terminal's foreground is to get. */
#define PASS_ON (SIGRTMIN + 1)

enum move {
	MOVE_TO_BACKGROUND = 1 << 0,
	MOVE_AND_CONTINUE = 1 << 1,
};

struct charge {
	pid_t leader;
	int report_fd;
	int terminal_fd;  /* -1 unless we lead its session */
	pid_t foreground; /* the group to which we owe the terminal, while we hold it */
	bool reports_stops;
	int mark; /* see kin.h */
};

static void kill_children(void)
{
	AUTO_DIR DIR *all = dir_open(AT_FDCWD, "/proc");
	struct proc proc;

	while (procs_next(all, &proc))
		if (proc.parent == getpid())
			kill(proc.pid, SIGKILL);
}

/* Each generation that dies hands us the next. */
static void end_tree(const struct charge *charge)
{
	kill(-charge->leader, SIGKILL);
	kin_end(charge->mark);
	do {
		while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
			;
		kill_children();
	} while (waitpid(-1, NULL, __WALL) > 0);
}

/* While we hold the terminal, a guest that reads it is stopped by the kernel, as under a shell. */
static void move(struct charge *charge, int how)
{
	pid_t holder = tcgetpgrp(charge->terminal_fd);

	if (how & MOVE_TO_BACKGROUND && holder != getpid()) {
		charge->foreground = holder;
		tcsetpgrp(charge->terminal_fd, getpid());
	} else if (!(how & MOVE_TO_BACKGROUND) && holder == getpid() &&
	           tcsetpgrp(charge->terminal_fd, charge->foreground) < 0) {
		tcsetpgrp(charge->terminal_fd, charge->leader);
	}
	if (how & MOVE_AND_CONTINUE)
		kill(-charge->leader, SIGCONT);
}

/* Only a member of the session may ask who has its terminal. */
static void pass_on(const struct charge *charge, int signal)
{
	pid_t foreground = tcgetpgrp(charge->terminal_fd);

	if (foreground > 1 && foreground != getpid())
		kill(-foreground, signal);
}

static void report(const struct charge *charge, int status)
{
	fd_write_all(charge->report_fd, (struct span){ (char *)&status, sizeof(status) });
}

static int await_leader(struct charge *charge)
{
	int options = WNOHANG | __WALL | (charge->reports_stops ? WUNTRACED : 0), status;
	sigset_t awaited;
	siginfo_t info;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, END_TREE);
	sigaddset(&awaited, MOVE);
	sigaddset(&awaited, PASS_ON);
	for (;;) {
		int signal = sigwaitinfo(&awaited, &info);

		if (signal == END_TREE && info.si_pid == getppid()) {
			end_tree(charge);
			return SIGKILL;
		}
		if (signal == MOVE)
			move(charge, info.si_value.sival_int);
		if (signal == PASS_ON)
			pass_on(charge, info.si_value.sival_int);
		for (pid_t pid; (pid = waitpid(-1, &status, options)) > 0;) {
			if (pid == charge->leader && !WIFSTOPPED(status))
				return status;
			if (pid == charge->leader && options & WUNTRACED)
				report(charge, status);
		}
	}
}

static _Noreturn void supervise(const struct launch *launch, int report_fd, int mark)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
	prctl(PR_SET_NAME, "hutch-command", 0, 0, 0);

	/* The command may kill us the moment that it runs, so it gives its pid itself, before. */
	struct launch announcing = *launch;
	announcing.announce_fd = report_fd;

	struct charge charge = { .report_fd = report_fd,
		                 .mark = mark,
		                 .terminal_fd = launch_is_led(launch) ? launch->terminal_fd : -1,
		                 .reports_stops = launch->is_job && launch->terminal_fd >= 0 };
	struct launch_result result = { .stage = STAGE_PREPARE };
	if (charge.terminal_fd >= 0 &&
	    (setsid() < 0 || ioctl(charge.terminal_fd, TIOCSCTTY, 0) < 0))
		result.code = last_errno();
	else
		result = launch_run(&announcing);
	fd_close_others(STDERR_FILENO + 1, (int[]){ report_fd, charge.terminal_fd }, 2);
	fd_write_all(report_fd, (struct span){ (char *)&result, sizeof(result) });
	if (result.code == 0) {
		charge.leader = charge.foreground = result.pid;
		report(&charge, await_leader(&charge));
		if (launch->is_job)
			end_tree(&charge);
	}
	_exit(0);
}

/* False once there is nothing to read. */
static bool take_report(struct supervisor *supervisor)
{
	int status;

	if (read(supervisor->reports.fd, &status, sizeof(status)) != sizeof(status))
		return false;
	if (WIFSTOPPED(status))
		supervisor->stopped(supervisor, WSTOPSIG(status));
	else
		supervisor->status = status;
	return true;
}

static void on_report(struct watch *watch, uint32_t events)
{
	if (!take_report(CONTAINER_OF(watch, struct supervisor, reports)))
		watch_set(watch, 0);
}

struct launch_result supervisor_start(struct supervisor *out, const struct launch *launch,
                                      void (*stopped)(struct supervisor *, int))
{
	struct launch_result result = { .code = -ECHILD, .stage = STAGE_PREPARE };
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0) {
		result.code = last_errno();
		return result;
	}
	AUTO_CLOSE int report_fd = ends[0];
	int mark = kin_new_mark();
	if (mark)
		launch_set_score(mark);
	pid_t pid = fork();
	if (pid == 0)
		supervise(launch, ends[1], mark);
	if (pid < 0)
		result.code = last_errno();
	close(ends[1]);
	/* An announcement has no stage. The supervisor's own word follows it, if it lives. */
	while (pid > 0 && read(report_fd, &result, sizeof(result)) > 0 && result.stage == 0)
		;
	if (result.code == 0) {
		*out = (struct supervisor){ .pid = pid, .status = SIGKILL, .stopped = stopped };
		watch_start(&out->reports, TAKE_FD(report_fd), launch->is_job ? EPOLLIN : 0,
		            on_report);
	}
	return result;
}

void supervisor_end_tree(const struct supervisor *supervisor)
{
	kill(supervisor->pid, END_TREE);
	kill(supervisor->pid, SIGCONT);
}

void supervisor_move(const struct supervisor *supervisor, bool to_background, bool and_continue)
{
	const union sigval how = { .sival_int = (to_background ? MOVE_TO_BACKGROUND : 0) |
		                                (and_continue ? MOVE_AND_CONTINUE : 0) };

	sigqueue(supervisor->pid, MOVE, how);
}

void supervisor_signal_foreground(const struct supervisor *supervisor, int signal)
{
	if (supervisor_lives(supervisor))
		sigqueue(supervisor->pid, PASS_ON, (union sigval){ .sival_int = signal });
}

int supervisor_finish(struct supervisor *supervisor)
{
	while (take_report(supervisor))
		;
	watch_close(&supervisor->reports);
	return supervisor->status;
}
