#include "isolation/process/join.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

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
	/* This process stays outside the pid namespace, so no guest may ever write to its memory.
	 */
	return r < 0 ? r : SYS(prctl, PR_SET_DUMPABLE, 0, 0, 0, 0);
}

/* What a module has mapped so would be one memory for all sandboxes. True if it cannot tell. */
static bool may_share_memory(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char *line = NULL;
	size_t size = 0;

	if (!maps)
		return true;
	while (!found && getline(&line, &size, maps) > 0) {
		const char *rights = strchr(line, ' ');

		found = !rights || strlen(rights) < 5 || (rights[2] == 'w' && rights[4] == 's');
	}
	found |= !feof(maps);
	free(line);
	return fclose(maps) != 0 || found;
}

/*
 * The child is in the sandbox's pid namespace, and its child, once orphaned, is the agent's. The
 * one in between borrows our memory, since copying a large Python's page tables takes milliseconds.
 * It never returns, but its own child, which has a copy of the stack, may.
 */
bool hutch_fork_orphan(bool check_memory)
{
	/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	if (vfork() != 0)
		return false;
	/* NOLINTNEXTLINE(clang-analyzer-unix.Vfork) */
	if (fork() != 0 || (check_memory && may_share_memory()))
		_exit(0);
	/* Last, when the memory is its own, and holds nothing from outside for a debugger to find.
	 */
	if (prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) < 0)
		_exit(0);
	return true;
}

void hutch_become_orphan(bool check_memory)
{
	if (!hutch_fork_orphan(check_memory))
		_exit(0);
}
