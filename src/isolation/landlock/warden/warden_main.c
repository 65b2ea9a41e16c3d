/*
 * hutch-warden does, at the landlock level, what namespaces do at the others. It is the parent of
 * the agent and outside its walls, answers the system calls that traps.c hands it, and ends every
 * guest when the run is over or hutch has gone. It is a program of its own so that what reads a
 * guest's arguments holds no secret, and so that it outlives a hutch that is killed.
 */
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/tree.h"
#include "isolation/landlock/warden/call.h"

static struct warden warden;
static struct watch hutch, signals, calls;
static bool is_over;

void warden_report(const struct warden_report *report)
{
	socket_send(WARDEN_LINK_FD, (struct span){ (const char *)report, sizeof(*report) }, NULL,
	            MSG_DONTWAIT);
}

static void on_call(struct watch *watch, uint32_t events)
{
	static int (*const handlers[])(const struct call *) = { sockets_handle, files_handle,
		                                                processes_handle, shm_handle };
	int result = CALL_UNKNOWN;
	struct call call;

	if (!(events & EPOLLIN) || call_receive(&warden, &call) < 0)
		return;
	for (size_t i = 0; result == CALL_UNKNOWN && i < ARRAY_LEN(handlers); i++)
		result = handlers[i](&call);
	call_answer(&call, result);
}

static void on_hutch_done(struct watch *watch, uint32_t events)
{
	is_over = true;
}

static void on_signal(struct watch *watch, uint32_t events)
{
	/* It is not reaped yet, so that its pid stays its own. */
	siginfo_t agent = { 0 };

	if (watch_next_signal(watch) != SIGCHLD ||
	    waitid(P_PID, (id_t)warden.agent, &agent, WEXITED | WNOHANG | WNOWAIT) < 0 ||
	    agent.si_pid != 0)
		is_over = true;
}

static void on_alarm(int signal)
{
}

static int start(struct fds *fds, struct error *err)
{
	static const int handled[] = { SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, 0 };
	struct rlimit files;
	int r = loop_init();

	if (r < 0 ||
	    (r = warden.shm_fd = fd_open(fds->items[WARDEN_FD_FOLDER], "shm",
	                                 O_PATH | O_DIRECTORY | O_NOFOLLOW, 0)) < 0 ||
	    (r = watch_signals(&signals, handled, on_signal)) < 0)
		return error_sys(err, r, "cannot start the warden");
	if ((r = warden_prepare(&warden, err)) < 0 ||
	    (r = warden_start_agent(&warden, fds, err)) < 0)
		return r;
	for (size_t i = 0; i < fds->count; i++)
		if (i != WARDEN_FD_FOLDER)
			fd_close(&fds->items[i]);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL);
	signal(SIGXFSZ, SIG_IGN);
	watch_start(&hutch, WARDEN_LINK_FD, EPOLLIN, on_hutch_done);
	watch_start(&calls, warden.calls_fd, EPOLLIN, on_call);
	return 0;
}

int main(int argc, char **argv)
{
	struct warden_report report = { WARDEN_STARTED };
	struct fds fds = { 0 };

	fd_close_others(WARDEN_LINK_FD + 1, NULL, 0);
	if (argc < WARDEN_ARG_PATHS ||
	    socket_receive(WARDEN_LINK_FD, &warden.orders, sizeof(warden.orders), &fds, NULL,
	                   MSG_DONTWAIT) != sizeof(warden.orders) ||
	    fds.count < WARDEN_FD_ENTRANCES) {
		log_line("hutch-warden is started by hutch");
		return 125;
	}
	warden.argv = argv;
	for (char **path = argv + WARDEN_ARG_PATHS; *path; path++)
		strv_add(**path == 'w' ? &warden.writable : &warden.sockets, *path + 1);

	is_over = start(&fds, &report.failure) < 0;
	report.kind = is_over ? WARDEN_FAILED : WARDEN_STARTED;
	report.agent = warden.agent;
	warden_report(&report);
	while (!is_over)
		loop_run_once();
	warden_end_guests(&warden);
	tree_remove(AT_FDCWD, argv[WARDEN_ARG_FOLDER]);
	_exit(0);
}
