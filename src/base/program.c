#include "base/program.h"

#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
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
