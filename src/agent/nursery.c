#include "agent/nursery.h"

#include "agent/requests.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/loop.h"
#include "channel/memory.h"

static struct {
	struct watch socket;
	struct stream *waiting; /* until it is warm; the host keeps the deadline */
	struct strv argv;       /* of a cold kernel */
	uid_t uid;
	bool is_warm;
} nursery;

/* It exits when it finds its socket closed. */
static void dismiss(void)
{
	watch_close(&nursery.socket);
	strv_done(&nursery.argv);
	nursery.is_warm = false;
}

static void on_socket(struct watch *watch, uint32_t events)
{
	static const struct error ended = { -ECHILD,
		                            "the warm Python ended while it was starting" };
	struct stream *waiting = TAKE_PTR(nursery.waiting);
	char word;

	nursery.is_warm = socket_receive(watch->fd, &word, 1, NULL, NULL, MSG_DONTWAIT) == 1;
	if (!nursery.is_warm)
		dismiss();
	if (waiting && nursery.is_warm)
		stream_finish(waiting, SPAN(""));
	else if (waiting)
		stream_fail(waiting, &ended);
}

static void on_lost(void *owner)
{
	nursery.waiting = NULL;
	dismiss();
}

static int start(struct span fields, struct error *err)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	AUTO_LAUNCH struct launch launch;
	int r = launch_parse(&launch, fields, err);

	if (r < 0)
		return r;
	if (watch_active(&nursery.socket))
		return error_set(err, -EEXIST, "this sandbox has a warm Python already");
	if ((r = socket_pair(SOCK_SEQPACKET, &ours, &theirs)) < 0)
		return error_sys(err, r, "cannot start the warm Python");
	strv_add(&launch.argv, "warm-inside");
	if (!field_list(fields, FIELD_WARM_MODULE, &launch.argv))
		return error_set(err, -EINVAL, "a module's name cannot hold a NUL");
	free(TAKE(launch.cwd, xstrdup("/")));
	launch.fds[3] = theirs;

	launch_mark_expendable(true);
	struct launch_result result = launch_run(&launch);
	launch_mark_expendable(false);
	if (result.code < 0)
		return launch_explain(&launch, result, err);
	field_list(fields, FIELD_ARG, &nursery.argv);
	nursery.uid = launch.user.creds.uid;
	watch_start(&nursery.socket, TAKE_FD(ours), EPOLLIN, on_socket);
	return 0;
}

void nursery_start(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { refuse_frames, NULL, on_lost };
	struct error err;

	if (start(request->body, &err) < 0) {
		stream_fail(stream, &err);
		return;
	}
	nursery.waiting = stream;
	stream_bind(stream, &ops, NULL);
}

bool nursery_serves(const struct launch *launch)
{
	if (!nursery.is_warm || launch->user.creds.uid != nursery.uid ||
	    launch->argv.count != nursery.argv.count)
		return false;
	for (size_t i = 0; i < nursery.argv.count; i++)
		if (strcmp(launch->argv.items[i], nursery.argv.items[i]) != 0)
			return false;
	return true;
}

void nursery_fork(int kernel_fd)
{
	AUTO_FDS struct fds fds = { { kernel_fd }, 1 };

	socket_send(nursery.socket.fd, SPAN("F"), &fds, MSG_DONTWAIT);
}
