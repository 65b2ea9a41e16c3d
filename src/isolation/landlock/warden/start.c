/* The order in which the walls go up: first around the warden, then around its child, the agent. */
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/linux.h"
#include "channel/protocol.h"
#include "confine/creds.h"
#include "confine/filter.h"
#include "confine/landlock.h"
#include "confine/spawn.h"
#include "isolation/landlock/warden/traps.h"
#include "isolation/landlock/warden/warden.h"

/* Where the agent looks for the master of its first terminal. */
#define TERMINAL_FD (AGENT_FD + 1)

struct start {
	const struct warden *warden;
	const struct fds *fds;
	int status_fd;
};

static bool can_narrow_bounding_set(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];

	return SYS(capget, &header, sets) == 0 && sets[0].effective & 1U << CAP_SETPCAP;
}

int warden_prepare(const struct warden *warden, struct error *err)
{
	struct creds creds = creds_powerless(geteuid(), getegid(), false);

	/* With no_new_privs, not even root's id brings a capability back at exec. */
	if (!can_narrow_bounding_set())
		creds.bounding = ~0ULL;

	/* What we do for a guest, we do with its own rights. */
	int r = creds_drop(&creds);
	if (r < 0)
		return error_sys(err, r, "cannot drop privileges");
	if (prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0)
		return error_errno(err, "cannot adopt the sandbox's orphans");
	r = landlock_stand_apart(warden->orders.abi);
	return r < 0 ? error_sys(err, r, "cannot enter a Landlock domain") : 0;
}

static int lead_session(struct start *start)
{
	spawn_reset_signals();
	return setsid() < 0 ? last_errno() : SYS(prctl, PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
}

static int enter_cgroup(struct start *start)
{
	struct cgroup_door door = { .dir_fd = -1 };

	for (size_t i = WARDEN_FD_ENTRANCES; i < start->fds->count; i++)
		fds_push(&door.entrances, start->fds->items[i]);
	return cgroup_enter(&door);
}

static int enter_ruleset(struct start *start)
{
	AUTO_CLOSE int score_fd = fd_open(AT_FDCWD, "/proc/self/oom_score_adj", O_PATH, 0);
	int ruleset_fd = start->fds->items[WARDEN_FD_RULESET];
	int r = score_fd < 0 ? score_fd
	                     : landlock_ruleset_grant(ruleset_fd, start->warden->orders.abi,
	                                              score_fd, GRANT_WRITE);

	return r < 0 ? r : landlock_ruleset_enter(ruleset_fd);
}

static int place_descriptors(struct start *start)
{
	const int first_free = TERMINAL_FD + 1;
	/* All move out of the way first, since one may sit where another is going. */
	int channel_fd = fcntl(start->fds->items[WARDEN_FD_CHANNEL], F_DUPFD, first_free);
	int terminal_fd = fcntl(start->fds->items[WARDEN_FD_TERMINAL], F_DUPFD, first_free);

	if (dup2(channel_fd, AGENT_FD) < 0 || dup2(terminal_fd, TERMINAL_FD) < 0 ||
	    dup2(STDIN_FILENO, STDERR_FILENO) < 0)
		return last_errno();
	fd_close_others(first_free, &start->status_fd, 1);
	return 0;
}

static int load_allow_list(struct start *start)
{
	return filter_load(FILTER_PLAIN);
}

static int load_traps(struct start *start)
{
	AUTO_CLOSE int fd = traps_load(start->warden->orders.abi);
	ssize_t sent =
		fd < 0 ? fd
		       : socket_send(start->status_fd, SPAN("T"), &(struct fds){ { fd }, 1 }, 0);

	return sent < 0 ? (int)sent : 0;
}

static int apply_rlimits(struct start *start)
{
	return rlimits_apply(&start->warden->orders.rlimits);
}

static int execute(struct start *start)
{
	char **ours = start->warden->argv, abi[16];

	snprintf(abi, sizeof(abi), "%d", start->warden->orders.abi);
	execve(ours[WARDEN_ARG_AGENT],
	       (char *[]){ ours[WARDEN_ARG_AGENT], "sharing", abi, ours[WARDEN_ARG_CALLERS_HOME],
	                   ours[WARDEN_ARG_GUESTS_HOME], NULL },
	       (char *[]){ NULL });
	return last_errno();
}

static const struct step {
	const char *what;
	int (*run)(struct start *start);
} child_steps[] = {
	{ "start a session", lead_session },
	{ "enter the cgroup", enter_cgroup },
	{ "enter the Landlock ruleset", enter_ruleset },
	{ "seal descriptors", place_descriptors },
	{ "load the seccomp filter", load_allow_list },
	{ "trap system calls, which only one supervisor at a time can do", load_traps },
	{ "set resource limits", apply_rlimits },
	{ "start the agent", execute },
};

static _Noreturn void run_child(struct start *start)
{
	struct error err = { 0 };

	for (size_t i = 0; err.code == 0 && i < ARRAY_LEN(child_steps); i++) {
		int r = child_steps[i].run(start);

		if (r < 0)
			error_format(&err, r, true, "cannot %s", child_steps[i].what);
	}
	socket_send(start->status_fd, (struct span){ (char *)&err, sizeof(err) }, NULL, 0);
	_exit(125);
}

int warden_start_agent(struct warden *warden, const struct fds *fds, struct error *err)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	AUTO_FDS struct fds received = { 0 };
	int r = socket_pair(SOCK_SEQPACKET, &ours, &theirs);
	ssize_t len;

	if (r < 0 || (r = warden->agent = sys_result(fork())) < 0)
		return error_sys(err, r, "cannot start the agent");
	if (r == 0)
		run_child(&(struct start){ warden, fds, theirs });
	fd_close(&theirs);
	while ((len = socket_receive(ours, err, sizeof(*err), &received, NULL, 0)) > 0)
		if (len == sizeof(*err))
			return err->code;
	warden->calls_fd = fds_shift(&received);
	if (warden->calls_fd < 0)
		return error_set(err, -ECHILD, "the sandbox was killed as it started");
	return 0;
}
