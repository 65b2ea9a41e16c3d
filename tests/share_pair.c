/*
 * Both ends of a share, without a machine between them: share-pair template|live|view SOURCE TARGET
 * It needs a mount namespace of its own, and prints a line when the share is mounted. For each byte
 * of its input it does what a restore does, and prints another.
 */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "base/socket.h"
#include "share/share.h"

static struct share *share;
static pid_t server;

static int dial(void *source)
{
	AUTO_CLOSE int ours = -1, theirs = -1;

	if (socket_pair(SOCK_STREAM, &ours, &theirs) < 0 || (server = fork()) < 0)
		_exit(1);
	if (server == 0)
		_exit(chroot(source) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
		      share_serve(theirs));
	return TAKE_FD(ours);
}

static void say_ready(void *owner)
{
	dprintf(STDOUT_FILENO, "ready\n");
}

static void on_failed(void *owner)
{
	_exit(1);
}

static void on_input(struct watch *watch, uint32_t events)
{
	if (read(watch->fd, &(char){ 0 }, 1) <= 0)
		_exit(0);
	if (server > 0 && kill(server, SIGKILL) == 0)
		waitpid(TAKE(server, 0), NULL, 0);
	share_renew(share);
}

int main(int argc, char **argv)
{
	static const struct share_ops ops = { dial, say_ready, on_failed };
	struct watch input = { 0 };
	struct error err;

	if (argc != 4 || loop_init() < 0)
		return 2;
	enum share_mode mode = *argv[1] == 't'   ? SHARE_TEMPLATE
	                       : *argv[1] == 'l' ? SHARE_LIVE
	                                         : SHARE_VIEW;
	if (!(share = share_mount(argv[3], mode, &ops, argv[2], &err))) {
		fprintf(stderr, "%s\n", err.text);
		return 1;
	}
	watch_start(&input, STDIN_FILENO, EPOLLIN, on_input);
	say_ready(NULL);
	for (;;)
		loop_run_once();
}
