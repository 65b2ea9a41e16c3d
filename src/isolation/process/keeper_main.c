/*
 * The keeper: PID 1 and root of the outer namespaces, in which it creates a server's sandboxes and
 * their warm process. A process can enter only a pid namespace below its own, which is why they
 * need a common parent. When it exits, the kernel ends all that it started.
 *
 * It hears from the server alone, and never from a guest.
 */
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/linux.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/path.h"
#include "isolation/process/keeper_parts.h"

static const struct route {
	keeper_handler *handle;
	bool has_id, is_unanswered;
} routes[] = {
	[KEEPER_CONFIGURE] = { keeper_configure },
	[KEEPER_CREATE] = { keeper_create_sandbox, true },
	[KEEPER_WARM] = { keeper_start_warm },
	[KEEPER_LEGACY] = { keeper_note_legacy, .is_unanswered = true },
	[KEEPER_HOLD] = { keeper_hold, true, .is_unanswered = true },
	[KEEPER_SYNC] = { keeper_start_sync, true },
	[KEEPER_COPY] = { keeper_start_copy, true },
	[KEEPER_KEEP_IMAGE] = { keeper_start_keeping_image, true },
	[KEEPER_TIDY] = { keeper_start_tidying, true },
	[KEEPER_REMOVE] = { keeper_remove, true },
	[KEEPER_MEASURE] = { keeper_measure, true },
};

static struct watch control, signals;
static pid_t janitor_pid;

static int handle(const struct route *route, struct keeper_request_in *request, struct error *err)
{
	AUTO_FREE char *id = route->has_id ? field_text(request->fields, FIELD_ID) : NULL;

	if (!route->handle)
		return error_set(err, -ENOSYS, "the keeper does not know that request");
	if (route->has_id && (!id || strchr(id, '/') || !path_is_plain(span_of(id))))
		return error_set(err, -EINVAL, "the keeper got a bad sandbox id");
	request->id = id;
	return route->handle(request, err);
}

static void answer(int fd, struct keeper_request_in *request)
{
	struct error err;

	if (socket_send(fd, buf_span(&request->reply), &request->reply_fds, 0) >= 0 ||
	    request->reply_fds.count == 0)
		return;
	sys_pidfd_kill(request->reply_fds.items[0], SIGKILL);
	error_format(&err, -EAGAIN, false, "too many descriptors are in flight");
	field_add_error(&request->reply, &err);
	socket_send(fd, buf_span(&request->reply), NULL, 0);
}

/* False once the server has gone. */
static bool serve_one(int fd)
{
	static char message[KEEPER_MESSAGE_MAX];
	struct keeper_request_in request = { 0 };
	struct error err;
	bool lost_fds;
	ssize_t len = socket_receive_anyway(fd, message, sizeof(message), &request.fds, &lost_fds);

	/* A server that left a reply unread resets the connection; its last words come after that.
	 */
	if (len <= 0)
		return len == -ECONNRESET;
	request.fields = (struct span){ message, (size_t)len };

	uint64_t number = field_number(request.fields, KEEPER_REQUEST, 0);
	const struct route *route = &routes[number < ARRAY_LEN(routes) ? number : 0];
	field_add_number(&request.reply, KEEPER_REQUEST, 0);
	int r = lost_fds ? error_set(&err, -EMFILE,
	                             "the keeper is out of descriptors; end some sandboxes, or "
	                             "raise the hard limit on open files")
	                 : handle(route, &request, &err);
	if (r < 0)
		field_add_error(&request.reply, &err);
	if (lost_fds && route->is_unanswered)
		log_line("a sandbox's processes will not outlast this server: %s", err.text);
	if (!route->is_unanswered)
		answer(fd, &request);
	fds_done(&request.fds);
	buf_done(&request.reply);
	fds_done(&request.reply_fds);
	return true;
}

static void on_control(struct watch *watch, uint32_t events)
{
	if (serve_one(watch->fd))
		return;
	watch_close(watch);
	wards_outlast();
}

static void on_signal(struct watch *watch, uint32_t events)
{
	int status;

	/* As the host shuts down. */
	if (watch_next_signal(watch) == SIGTERM)
		keeper_exit();
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		/* It exits in peace when the server goes, which we may not have seen yet. */
		if (pid == janitor_pid && watch_active(&control) && status != 0)
			_exit(1);
		wards_forget(pid);
	}
}

int main(void)
{
	if (getpid() != 1) {
		log_line("hutch-keeper is started by `hutch serve`");
		return 125;
	}
	/* Our children inherit this, so the warm process cannot get at one that is being built. */
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
	umask(022);
	if (loop_init() < 0 ||
	    watch_signals(&signals, (int[]){ SIGCHLD, SIGTERM, 0 }, on_signal) < 0)
		return 125;

	/* Walking trees is slow, so it has a process of its own. */
	janitor_pid = fork();
	if (janitor_pid < 0)
		return 125;
	if (janitor_pid == 0) {
		close(KEEPER_CONTROL_FD);
		while (serve_one(KEEPER_JANITOR_FD))
			;
		_exit(0);
	}
	close(KEEPER_JANITOR_FD);
	wards_add(janitor_pid, NULL);
	watch_start(&control, KEEPER_CONTROL_FD, EPOLLIN, on_control);
	for (;;)
		loop_run_once();
}
