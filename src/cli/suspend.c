#include "cli/suspend.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"

#define ANCESTORS_MAX 256
#define WAKE_AGAIN_NS 100000000

static bool was_ignored;

void suspend_prepare(void)
{
	struct sigaction action;

	/* A shell does that for what it cannot continue, such as `$(...)`. */
	was_ignored = sigaction(SIGTSTP, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static bool read_status(pid_t pid, struct buf *out)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	return file_read(AT_FDCWD, path, out, 256 * KIB) == 0;
}

/* The nearest ancestor that is not part of our job, or 0. */
static pid_t find_overseer(void)
{
	pid_t pid = getppid();

	for (int steps = 0; pid > 0 && getpgid(pid) == getpgrp(); steps++) {
		AUTO_BUF struct buf status = { 0 };
		uint64_t parent;

		if (steps == ANCESTORS_MAX || !read_status(pid, &status) ||
		    !text_find_number(buf_span(&status), "PPid:", &parent))
			return 0;
		pid = (pid_t)parent;
	}
	return pid;
}

/* As every interactive shell does. */
static bool shields_itself_from_ctrl_z(pid_t pid)
{
	static const char *const masks[] = { "\nSigIgn:", "\nSigCgt:" };
	AUTO_BUF struct buf status = { 0 };

	if (!read_status(pid, &status))
		return false;
	ARRAY_EACH(mask, masks) {
		const char *line = strstr(buf_string(&status), *mask);

		if (line && strtoull(line + strlen(*mask), NULL, 16) >> (SIGTSTP - 1) & 1)
			return true;
	}
	return false;
}

bool suspend_is_possible(void)
{
	AUTO_CLOSE int terminal_fd = fd_open(AT_FDCWD, "/dev/tty", O_RDONLY | O_NONBLOCK, 0);
	pid_t overseer = find_overseer();

	if (was_ignored || terminal_fd < 0 || overseer <= 0 || getsid(overseer) != getsid(0))
		return false;
	/* Whoever hands the terminal to a job controls jobs. `timeout` only makes a group. */
	return tcgetpgrp(terminal_fd) == getpgrp() || shields_itself_from_ctrl_z(overseer);
}

/* It repeats, in case it fires just before we stop. */
static bool set_alarm(uint64_t deadline_ms, timer_t *out)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT };
	const struct itimerspec when = {
		.it_value = { (time_t)(deadline_ms / 1000), (long)(deadline_ms % 1000 * 1000000) },
		.it_interval.tv_nsec = WAKE_AGAIN_NS,
	};

	if (timer_create(CLOCK_MONOTONIC, &event, out) < 0)
		return false;
	if (timer_settime(*out, TIMER_ABSTIME, &when, NULL) == 0)
		return true;
	timer_delete(*out);
	return false;
}

void suspend_self(int signal, bool with_group, uint64_t deadline_ms)
{
	struct sigaction before;
	timer_t alarm = NULL;
	sigset_t only;

	if (deadline_ms && !set_alarm(deadline_ms, &alarm))
		return;
	sigemptyset(&only);
	sigaddset(&only, signal);
	sigaction(signal, &(struct sigaction){ .sa_handler = SIG_DFL }, &before);
	/* Unlike SIGSTOP, these do nothing if our shell has gone meanwhile. */
	kill(with_group ? 0 : getpid(), signal);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigprocmask(SIG_BLOCK, &only, NULL);
	sigaction(signal, &before, NULL);
	if (deadline_ms)
		timer_delete(alarm);
}
