#include <sys/un.h>

#include "base/fd.h"
#include "base/loop.h"
#include "sidecar/sidecar.h"

static struct watch listener, agent;
static char fields[POD_IMAGE_FIELDS_MAX];
static struct span image;
static void (*on_ready)(void);

/* After its one message it has nothing to say, so anything more is its end. */
static void on_agent(struct watch *watch, uint32_t events)
{
	AUTO_FDS struct fds cgroup = { 0 };
	ssize_t len = image.data
	                      ? 0
	                      : socket_receive(watch->fd, fields, sizeof(fields), &cgroup, NULL, 0);

	if (len <= 0)
		sidecar_end(125, "the sandbox's container has ended");
	image = (struct span){ fields, (size_t)len };
	usage_begin(fds_shift(&cgroup));
	on_ready();
}

static void on_connection(struct watch *watch, uint32_t events)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		return;
	watch_close(&listener);
	watch_start(&agent, fd, EPOLLIN, on_agent);
}

int workload_await(void (*ready)(void), struct error *err)
{
	const struct sockaddr_un address = { AF_UNIX, "\0" POD_SOCKET };
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, 1) < 0)
		return error_errno(err, "cannot listen for the agent");
	on_ready = ready;
	watch_start(&listener, TAKE_FD(fd), EPOLLIN, on_connection);
	return 0;
}

struct span workload_image_fields(void)
{
	return image;
}

int workload_open_channel(void)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	int r = socket_pair(SOCK_STREAM, &ours, &theirs);

	if (r == 0)
		r = (int)socket_send(agent.fd, SPAN(HANDED_CHANNEL), &(struct fds){ { theirs }, 1 },
		                     MSG_DONTWAIT);
	return r < 0 ? r : TAKE_FD(ours);
}

void workload_cull(void)
{
	socket_send(agent.fd, SPAN(HANDED_CULL), NULL, MSG_DONTWAIT);
}

void workload_end(void)
{
	shutdown(agent.fd, SHUT_WR);
}
