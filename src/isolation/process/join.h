/*
 * How a fork of the warm process enters a sandbox. The server writes a ticket into a socket, and
 * sends the warm process the other end, which only the fork reads.
 */
#pragma once

#include "confine/creds.h"
#include "confine/rlimits.h"

/* It carries the kernel's socket, the pidfd of the sandbox's PID 1, and the cgroup's entrances. */
struct join_ticket {
	struct creds creds;
	struct rlimits rlimits;
};

#define JOIN_KERNEL_FD 3

/*
 * This and the next are libhutch-join.so. The caller must have one thread. On success it is
 * confined like any process of the sandbox, its next child is in the sandbox's pid namespace, and
 * it holds only /dev/null on 0 to 2 and the kernel's socket on 3. On failure it must exit.
 */
__attribute__((visibility("default"))) int hutch_join(int ticket_fd);

/*
 * After joining: returns in a copy of the caller that is a child of the sandbox's PID 1. The caller
 * itself exits. With `check_memory`, so does a copy that would share writable memory with others.
 */
__attribute__((visibility("default"))) void hutch_become_orphan(bool check_memory);
/* The same for a warm process inside a sandbox, which goes on. True in the copy. */
__attribute__((visibility("default"))) bool hutch_fork_orphan(bool check_memory);
