#include "base/program.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"

int program_run(char *const argv[], bool quiet)
{
	posix_spawn_file_actions_t actions;
	int status;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	for (int fd = 0; fd <= (quiet ? STDERR_FILENO : STDOUT_FILENO); fd++)
		posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	int r = posix_spawn(&pid, argv[0], &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (r != 0)
		return -r;
	return TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 ? last_errno() : status;
}

/* Until the shell ends: it may close its output first, or leave a daemon that never does. */
static int read_until(int fd, pid_t pid, int cancel_fd, uint64_t deadline_ms, struct buf *out,
                      size_t most)
{
	AUTO_CLOSE int exit_fd = SYS(pidfd_open, pid, 0);
	struct pollfd polled[] = { { cancel_fd, POLLIN }, { fd, POLLIN }, { exit_fd, POLLIN } };
	struct pollfd *cancel = &polled[0], *output = &polled[1], *ended = &polled[2];

	while (output->fd >= 0 || ended->fd >= 0) {
		uint64_t now_ms = clock_monotonic_ms();
		int left_ms = (int)MIN(deadline_ms - MIN(now_ms, deadline_ms), INT_MAX);
		int ready = (int)TEMP_FAILURE_RETRY(poll(polled, ARRAY_LEN(polled), left_ms));

		if (ready <= 0 || cancel->revents)
			return ready < 0 ? last_errno() : ready == 0 ? -ETIMEDOUT : -ECANCELED;
		/* Its last words may have come between the looks at the two. */
		if (!output->revents && poll(output, 1, 0) <= 0)
			return 0;
		ssize_t len = fd_read_into(fd, out, 4 * KIB);
		if (len < 0 || buf_len(out) > most)
			return len < 0 ? (int)len : -EFBIG;
		if (len == 0)
			output->fd = -1;
	}
	return 0;
}

int program_capture(const char *command, uint64_t within_ms, struct buf *out, size_t most)
{
	return program_capture_unless(-1, command, within_ms, out, most);
}

int program_capture_unless(int cancel_fd, const char *command, uint64_t within_ms, struct buf *out,
                           size_t most)
{
	char *const argv[] = { "/bin/sh", "-c", (char *)command, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	int ends[2], status;
	sigset_t none;
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return last_errno();
	AUTO_CLOSE int output_fd = ends[0];
	sigemptyset(&none);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
	int r = -posix_spawn(&pid, argv[0], &actions, &attributes, argv, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	if (r != 0)
		return r;
	r = read_until(output_fd, pid, cancel_fd, clock_monotonic_ms() + MIN(within_ms, INT_MAX),
	               out, most);
	if (r < 0)
		kill(-pid, SIGKILL);
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return last_errno();
	return r < 0 ? r : status;
}

int program_find_libexec(char **out, struct error *err)
{
	char self[PATH_MAX];
	ssize_t len = readlink("/proc/self/exe", self, sizeof(self) - 1);

	if (len < 0)
		return error_errno(err, "cannot find hutch's own programs; /proc must be mounted");
	self[len] = '\0';

	AUTO_FREE char *folder = path_parent(self);
	bool in_bin = strcmp(path_name(folder), "bin") == 0;
	AUTO_FREE char *libexec = path_resolve(folder, in_bin ? "../libexec/hutch" : ".");
	AUTO_FREE char *agent = path_resolve(libexec, "guest/hutch-agent");
	if (access(agent, X_OK) < 0)
		return error_errno(err,
		                   "hutch is not whole; install it with `cmake --install`, which "
		                   "puts libexec/ beside bin/: %s",
		                   agent);
	*out = TAKE_PTR(libexec);
	return 0;
}

int program_exit_code(int status)
{
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int program_exec_failure_code(int code)
{
	return code == -ENOENT ? 127 : 126;
}
