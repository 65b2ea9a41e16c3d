#include "init/init.h"

#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"

static const struct platform *platform;
static struct link *pilot;
static struct buf order; /* the fields of the one in hand */
static bool has_order;
static struct watch signals;

static pid_t agent_pid;
static int sole_channel_fd = -1;
static struct sockaddr_un agent_address;
static socklen_t agent_address_size;

void init_give_up(const struct error *err)
{
	log_line("%s", err->text);
	if (platform->halt)
		platform->halt();
	_exit(125);
}

struct link *init_link(void)
{
	return pilot;
}

static void tell_measures(enum order type)
{
	struct measures measures = { .stuck = LIMIT_COUNT };
	AUTO_BUF struct buf fields = { 0 };

	platform->measure(&measures);
	orders_add_measures(&fields, &measures);
	link_tell(pilot, type, buf_span(&fields));
}

void init_report_usage(void)
{
	tell_measures(ORDER_USAGE);
}

void init_order_done(const struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	if (err)
		field_add_error(&fields, err);
	has_order = false;
	link_tell(pilot, ORDER_DONE, buf_span(&fields));
}

static int listen_for_channels(void)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr *address = (struct sockaddr *)&agent_address;
	struct span name = span_of(platform->agent_socket_name);

	agent_address.sun_family = AF_UNIX;
	agent_address_size = sizeof(agent_address);
	memcpy(agent_address.sun_path, name.data ?: "", name.len);
	if (fd < 0 || bind(fd, address, (socklen_t)(sizeof(sa_family_t) + name.len)) < 0 ||
	    listen(fd, SOMAXCONN) < 0 || getsockname(fd, address, &agent_address_size) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

int init_make_agent_socket(const struct plan *plan, struct error *err)
{
	char *const *last = plan->argv;
	int fd = -1, r;

	while (last[1])
		last++;
	if (strcmp(*last, "listen") == 0)
		r = fd = listen_for_channels();
	else
		r = socket_pair(SOCK_STREAM, &sole_channel_fd, &fd);
	return r < 0 ? error_sys(err, r, "cannot create the agent's socket") : fd;
}

static int on_opened(void *owner, enum tunnel_kind kind, struct span fields)
{
	if (sole_channel_fd >= 0)
		return TAKE_FD(sole_channel_fd);
	if (agent_address_size == 0)
		return -ECONNREFUSED;

	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&agent_address, agent_address_size) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

static int on_message(void *owner, uint8_t type, struct span fields)
{
	order_fn *const handlers[] = {
		[ORDER_FURNISH] = agent_pid ? NULL : platform->furnish,
		[ORDER_RENEW] = agent_pid ? platform->renew : platform->furnish,
		[ORDER_REST] = platform->rest,
		[ORDER_WAKE] = platform->wake,
		[ORDER_FREEZE] = platform->freeze,
		[ORDER_CULL] = platform->cull,
	};

	if (has_order)
		return -EPROTO;
	if (type == ORDER_MEASURE) {
		tell_measures(ORDER_DONE);
	} else if (type >= ARRAY_LEN(handlers) || !handlers[type]) {
		init_order_done(
			&(struct error){ -ENOSYS, "the guest cannot carry out that order" });
	} else {
		buf_done(&order);
		buf_add(&order, fields);
		has_order = true;
		handlers[type](buf_span(&order));
	}
	return 0;
}

static void on_failed(void *owner, const struct error *err)
{
	init_give_up(err);
}

void init_watch_agent(pid_t pid)
{
	agent_pid = pid;
}

static void on_signal(struct watch *watch, uint32_t events)
{
	while (watch_next_signal(watch))
		;
	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
		if (pid == agent_pid)
			tell_measures(ORDER_ENDED);
}

void init_run(const struct platform *chosen)
{
	static const struct link_ops ops = {
		.opened = on_opened,
		.message = on_message,
		.failed = on_failed,
	};
	struct error err;
	int r = loop_init();

	platform = chosen;
	if (r == 0)
		r = watch_signals(&signals, (int[]){ SIGCHLD, SIGPIPE, 0 }, on_signal);
	if (r < 0) {
		error_format(&err, r, true, "hutch-init cannot start its loop");
		init_give_up(&err);
	}
	pilot = link_new(true, &ops, NULL);
	if (platform->boot(&err) < 0)
		init_give_up(&err);
	for (;;)
		loop_run_once();
}
