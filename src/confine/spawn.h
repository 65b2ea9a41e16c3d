/* Starts a program behind walls. The parent makes a plan; the child applies it, or reports why not.
 */
#pragma once

#include "base/socket.h"
#include "confine/capture.h"
#include "confine/cgroup.h"
#include "confine/creds.h"
#include "confine/filter.h"
#include "confine/ids.h"
#include "confine/rlimits.h"
#include "confine/view.h"

#define SPAWN_ALL_NAMESPACES                                                                       \
	(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | \
	 CLONE_NEWCGROUP)

struct plan {
	int namespaces;
	struct id_map map; /* with CLONE_NEWUSER */
	/* Under root, where the view has paths of the caller's: whose they become. Else NULL. */
	const struct ids *ids;
	uid_t guest_uid;
	gid_t guest_gid;
	const struct view *view;
	bool hands_over_root; /* so that another sandbox can have it afterwards */
	struct capture capture;
	const struct cgroup_door *cgroup;
	struct rlimits rlimits;
	bool fence_sockets;
	enum filter filter;
	bool sealed;
	bool forbids_leases; /* to its companion too */
	struct creds creds;  /* whose ids also own what the view creates */
	bool dies_with_parent, keeps_stderr;
	bool expendable;                 /* the first to be killed when memory runs out */
	char *const *argv, *const *envp; /* argv[0] is a path in the view */
	struct fds passed;               /* borrowed; they become descriptors 3, 4... */
	/*
	 * A child of the program, in its cgroup, and PID 1 of nested namespaces. Its view, rlimits,
	 * filter, credentials, arguments and descriptors are its own. If it is to hold
	 * capabilities, it gets a user namespace too, with the same ids, in which its view cannot
	 * be undone.
	 */
	const struct plan *companion;
};

struct child {
	pid_t pid;
	int pidfd;
	int status_fd; /* for spawn_read_status() */
};

/* What the host needs of a sandbox, from outside. Those that it does not have are -1. */
struct handles {
	int proc_fd, scratch_fd;
	int dns_fd, tcp_fd; /* the capture's sockets */
	int root_fd;        /* a detached, writable mount of its root */
};

#define HANDLES_NONE ((struct handles){ -1, -1, -1, -1, -1 })

void handles_done(struct handles *handles);

/* Returns once the child is on its way. The caller reaps it. */
int spawn_confined(const struct plan *plan, struct child *out, struct error *err);
/* 0 once the program runs, -EAGAIN before that, or else what went wrong. */
int spawn_read_status(int status_fd, struct handles *handles, struct error *err);
/* Gives every signal its default action, and unblocks it. Safe after clone(). */
void spawn_reset_signals(void);
