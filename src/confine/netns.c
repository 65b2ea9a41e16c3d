#include "confine/netns.h"

#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/single_threaded.h>

#include "base/fd.h"
#include "base/linux.h"

/* It uses no path, since the root changes meanwhile. */
static int make(struct netns *netns)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK };
	int r = SYS(unshare, CLONE_NEWNET);

	if (r < 0)
		return r;
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0 ||
	    (netns->fd = ioctl(fd, SIOCGSKNS)) < 0)
		return last_errno();
	return capture_set_up(netns->capture, &netns->dns_fd, &netns->tcp_fd, &netns->err);
}

static void *run(void *argument)
{
	struct netns *netns = argument;

	netns->result = make(netns);
	return NULL;
}

void netns_begin(struct netns *netns, const struct capture *capture)
{
	*netns = (struct netns){ capture, .fd = -1, .dns_fd = -1, .tcp_fd = -1 };
	/* The clone of a process that has threads may find one of libc's locks held for ever. */
	netns->has_thread =
		__libc_single_threaded && pthread_create(&netns->thread, NULL, run, netns) == 0;
	if (!netns->has_thread)
		run(netns);
}

int netns_enter(struct netns *netns, int *dns_fd, int *tcp_fd, struct error *err)
{
	if (netns->has_thread)
		pthread_join(netns->thread, NULL);
	*err = netns->err;
	*dns_fd = netns->dns_fd;
	*tcp_fd = netns->tcp_fd;

	int r = netns->result < 0 ? netns->result : SYS(setns, netns->fd, CLONE_NEWNET);
	fd_close(&netns->fd);
	return r;
}
