#include "isolation/process/join.h"

#include <sys/prctl.h>

#include "base/fd.h"
#include "base/linux.h"
#include "confine/spawn.h"

static int replace_descriptors(int kernel_fd)
{
	if (dup2(kernel_fd, JOIN_KERNEL_FD) < 0)
		return last_errno();
	fd_close_others(0, &(int){ JOIN_KERNEL_FD }, 1);
	/* The sandbox's own, which lands on 0. */
	if (open("/dev/null", O_RDWR | O_NOCTTY | O_NONBLOCK) != 0 || dup2(0, 1) < 0 ||
	    dup2(0, 2) < 0)
		return last_errno();
	return 0;
}

int hutch_join(int ticket_fd)
{
	struct cgroup_door door = { .dir_fd = -1 };
	struct join_ticket ticket;

	if (socket_receive(ticket_fd, &ticket, sizeof(ticket), &door.entrances, NULL, 0) !=
	    sizeof(ticket))
		return -EPROTO;
	int kernel_fd = fds_shift(&door.entrances), pidfd = fds_shift(&door.entrances);

	/* Between entering and dropping we hold every capability there, and open no file. */
	int r = SYS(setns, pidfd, SPAWN_ALL_NAMESPACES);
	if (r == 0)
		r = filter_load(FILTER_SEAL);
	if (r == 0)
		r = rlimits_apply(&ticket.rlimits);
	if (r == 0)
		r = creds_drop(&ticket.creds);
	/* Now: under v1, a door that an ordinary user opened admits only that user's processes. */
	if (r == 0)
		r = cgroup_enter(&door);
	if (r == 0)
		r = replace_descriptors(kernel_fd);
	/* Last, when nothing from outside is left for a guest's debugger to find. */
	return r < 0 ? r : SYS(prctl, PR_SET_DUMPABLE, 1, 0, 0, 0);
}
