/*
 * PID 1 of the walls around a kernel of a sandbox's own. To the host it looks like an agent: it
 * passes channels on to the real one, over the link. See link/piloting.h for what else it is asked.
 */
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "link/sockets.h"
#include "pilot/pilot.h"

#define CONTROLLERS_MAX 16

struct controller {
	struct channel *channel;
};

static bool is_listening;
static struct link *the_link;
static struct watch channels, controllers;
static size_t controller_count;

void pilot_end(const struct error *err)
{
	requests_end(err);
	_exit(err ? 125 : 0);
}

struct link *pilot_link(void)
{
	return the_link;
}

static void on_channel(struct watch *watch, uint32_t events)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0)
		link_open_tunnel(the_link, TUNNEL_CHANNEL, SPAN(""), fd);
}

void pilot_open_for_channels(void)
{
	if (is_listening)
		watch_start(&channels, AGENT_FD, EPOLLIN, on_channel);
	else
		link_open_tunnel(the_link, TUNNEL_CHANNEL, SPAN(""), AGENT_FD);
}

static void on_request(void *owner, struct stream *stream, struct frame *request)
{
	requests_take(stream, request);
}

static void on_controller_failed(void *owner, const struct error *err)
{
	struct controller *controller = owner;

	/* With no listener, nobody can come back. */
	if (!watch_active(&controllers))
		pilot_end(NULL);
	channel_free(controller->channel);
	free(controller);
	controller_count--;
}

static void controller_start(int fd)
{
	static const struct channel_ops ops = { .request = on_request,
		                                .failed = on_controller_failed };
	struct controller *controller = NEW(struct controller);

	controller->channel = channel_new(fd, &ops, controller);
	controller_count++;
}

static void on_controller(struct watch *watch, uint32_t events)
{
	AUTO_CLOSE int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0 && controller_count < CONTROLLERS_MAX)
		controller_start(TAKE_FD(fd));
}

static int on_opened(void *owner, enum tunnel_kind kind, struct span fields)
{
	if (kind == TUNNEL_SHARE)
		return guest_may_share() ? file_servers_start() : -EPERM;
	return kind == TUNNEL_TCP ? dial_connection(fields) : dial_lookup();
}

static int on_message(void *owner, uint8_t type, struct span fields)
{
	return requests_hear_guest(type, fields);
}

static void on_parked(void *owner)
{
	requests_hear_parked();
}

static void on_link_failed(void *owner, const struct error *err)
{
	if (err->code != -EPIPE)
		pilot_end(err);
	driver_inquest(err);
}

static bool listens(int fd)
{
	int value = 0;

	getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* Each of a guest's connections costs one here. */
static void allow_many_files(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

int main(int argc, char **argv)
{
	static const struct link_ops ops = { on_opened, on_message, on_parked, on_link_failed,
		                             .make_pair = tunnel_make_pair };

	/* Outside the walls, a guest would be served the host's files and its network. */
	if (getpid() != 1 || fcntl(PILOT_DRIVER_FD, F_GETFD) < 0) {
		log_line("hutch-pilot is started by hutch, inside a sandbox");
		return 125;
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	allow_many_files();
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || loop_init() < 0 || file_servers_begin() < 0)
		return 125;
	the_link = link_new(false, &ops, NULL);
	is_listening = listens(AGENT_FD);
	driver_begin();
	if (listens(PILOT_CONTROL_FD))
		watch_start(&controllers, PILOT_CONTROL_FD, EPOLLIN, on_controller);
	else
		controller_start(PILOT_CONTROL_FD);
	for (;;)
		loop_run_once();
}
