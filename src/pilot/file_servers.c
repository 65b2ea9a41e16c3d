/* A file server blocks on the host's files, so each is a process of its own. */
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "pilot/pilot.h"
#include "share/share.h"

static pid_t servers[8];
static struct watch exits;

/* The driver is a child too. Its end shows on its socket. */
static void reap(void)
{
	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
		ARRAY_EACH(server, servers)
			if (*server == pid)
				*server = 0;
}

static void on_exit_signal(struct watch *watch, uint32_t events)
{
	watch_next_signal(watch);
	reap();
}

int file_servers_begin(void)
{
	return watch_signals(&exits, (int[]){ SIGCHLD, 0 }, on_exit_signal);
}

static int start(pid_t *out)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	int r = socket_pair(SOCK_STREAM, &ours, &theirs);

	if (r < 0)
		return r;

	pid_t pid = fork();
	if (pid == 0)
		_exit(share_serve(theirs));
	if (pid < 0)
		return last_errno();
	*out = pid;
	return TAKE_FD(ours);
}

int file_servers_start(void)
{
	reap();
	ARRAY_EACH(server, servers)
		if (*server == 0)
			return start(server);
	return -EBUSY;
}
