#include "base/child.h"

#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"

#define PARENT_FLAG "--child-of"

static int spawn(char *program, const posix_spawn_file_actions_t *actions)
{
	AUTO_FREE char *parent = xformat("%d", getpid());
	char *const argv[] = { program, PARENT_FLAG, parent, NULL };
	posix_spawnattr_t attributes;
	sigset_t none;
	pid_t pid;

	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
	int r = posix_spawn(&pid, program, actions, &attributes, argv, environ);
	posix_spawnattr_destroy(&attributes);
	return r != 0 ? -r : pid;
}

pid_t child_start(const char *name, const int *fds, size_t count, struct error *err)
{
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	if (r < 0)
		return r;

	AUTO_FREE char *program = path_resolve(libexec, name);
	AUTO_FREE int *copies = xresize(NULL, count, sizeof(*copies));
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	/* From above their places, so that none is overwritten before its turn. */
	for (size_t i = 0; i < count; i++) {
		copies[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, (int)count);
		if (r == 0)
			r = copies[i] < 0 ? last_errno()
			                  : -posix_spawn_file_actions_adddup2(&actions, copies[i],
			                                                      (int)i);
	}
	if (r == 0)
		r = spawn(program, &actions);
	posix_spawn_file_actions_destroy(&actions);
	for (size_t i = 0; i < count; i++)
		fd_close(&copies[i]);
	return r < 0 ? error_sys(err, r, "cannot start %s", program) : r;
}

bool child_began(int argc, char **argv)
{
	uint64_t parent;

	if (argc != 3 || strcmp(argv[1], PARENT_FLAG) != 0 ||
	    !span_to_u64(span_of(argv[2]), &parent))
		return false;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if ((uint64_t)getppid() != parent)
		raise(SIGKILL);
	return true;
}
