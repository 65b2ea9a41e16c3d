#include "cli/terminal_guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "channel/modes.h"

#define STALLED_AFTER_S 5

static _Noreturn void stand_guard(struct terminal_guard *guard, int life_fd)
{
	sigset_t others;
	char byte;

	sigfillset(&others);
	sigdelset(&others, SIGALRM);
	sigprocmask(SIG_SETMASK, &others, NULL);
	/* Out of the job, so that what kills that spares us, and the terminal never refuses us. */
	setsid();
	prctl(PR_SET_NAME, "terminal-guard", 0, 0, 0);
	fd_close_others(0, (int[]){ guard->fd, life_fd }, 2);
	while (read(life_fd, &byte, 1) < 0 && errno == EINTR)
		;
	alarm(STALLED_AFTER_S);
	terminal_guard_restore_modes(guard);
	terminal_guard_restore_screen(guard);
	_exit(0);
}

int terminal_guard_start(struct terminal_guard *guard, int fd)
{
	void *shared = mmap(NULL, sizeof(*guard->changes), PROT_READ | PROT_WRITE,
	                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int ends[2];

	if (shared == MAP_FAILED || pipe2(ends, O_CLOEXEC) < 0)
		return last_errno();
	AUTO_CLOSE int theirs = ends[0], ours = ends[1];
	*guard = (struct terminal_guard){ .fd = fd, .changes = shared };

	pid_t pid = fork();
	if (pid < 0)
		return last_errno();
	if (pid == 0)
		stand_guard(guard, theirs);
	guard->pid = pid;
	guard->life_fd = TAKE_FD(ours);
	return 0;
}

int terminal_guard_make_raw(struct terminal_guard *guard, bool keeps_newlines)
{
	struct terminal_changes *changes = guard->changes;

	if (tcgetattr(guard->fd, &changes->before) < 0)
		return last_errno();
	changes->raw = changes->before;
	cfmakeraw(&changes->raw);
	if (keeps_newlines)
		changes->raw.c_oflag = changes->before.c_oflag;
	changes->is_raw = true;
	return tcsetattr(guard->fd, TCSANOW, &changes->raw) < 0 ? last_errno() : 0;
}

void terminal_guard_restore_modes(struct terminal_guard *guard)
{
	struct terminal_changes *changes = guard->changes;
	struct termios now;

	/* If the modes are no longer ours, a shell has taken the terminal back, and knows better.
	 */
	if (changes->is_raw && tcgetattr(guard->fd, &now) == 0 && modes_equal(&now, &changes->raw))
		tcsetattr(guard->fd, TCSANOW, &changes->before);
	changes->is_raw = false;
}

void terminal_guard_restore_screen(struct terminal_guard *guard)
{
	AUTO_BUF struct buf reset = { 0 };

	screen_modes_add_reset(&guard->changes->screen, &reset);
	fd_write_all(guard->fd, buf_span(&reset));
	guard->changes->screen = (struct screen_modes){ 0 };
}

void terminal_guard_dismiss(struct terminal_guard *guard)
{
	if (!guard->pid)
		return;
	kill(guard->pid, SIGKILL);
	waitpid(TAKE(guard->pid, 0), NULL, 0);
	fd_close(&guard->life_fd);
}
