/*
 * Parent and child work at the same time. The child sets its network namespace going, and clones
 * the system's folders. Meanwhile the parent writes the id maps and, under root, makes the idmapped
 * mounts, which only the host's root can. It passes those over the status socket, and then says
 * "go".
 *
 * The same socket carries the answer: a failure, or the handles followed by the end of the stream
 * that exec brings.
 *
 * A companion is forked by the child, once that has its root and before it drops anything. Its
 * sources have been cloned with the child's, and it answers on the same socket.
 */
#include "confine/spawn.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "confine/cure.h"
#include "confine/landlock.h"
#include "confine/mount_calls.h"
#include "confine/mounts.h"
#include "confine/netns.h"

#define HOSTNAME "hutch"
#define GO SIZE_MAX
#define FIRST_PASSED_FD 3

struct setup {
	const struct plan *plan;
	int status_fd;
	int *trees;    /* one for each of entry_at() */
	int leader_fd; /* a companion's line to its leader */
	bool in_cgroup;
	struct netns netns;
	struct handles handles;
	struct error err;
};

/* Which handles come with it. */
struct ready_report {
	int code; /* 0, where an error has its code */
	unsigned present;
};

#define HANDLE_SLOTS(handles)                                                                      \
	{                                                                                          \
		&(handles)->proc_fd, &(handles)->scratch_fd, &(handles)->dns_fd,                   \
			&(handles)->tcp_fd, &(handles)->root_fd                                    \
	}

void handles_done(struct handles *handles)
{
	int *slots[] = HANDLE_SLOTS(handles);

	ARRAY_EACH(slot, slots)
		fd_close(*slot);
}

static size_t entry_count(const struct plan *plan)
{
	return plan->view->count + (plan->companion ? plan->companion->view->count : 0);
}

/* Of the plan's view, and then of its companion's. */
static const struct view_entry *entry_at(const struct plan *plan, size_t index)
{
	size_t own = plan->view->count;

	return index < own ? &plan->view->entries[index]
	                   : &plan->companion->view->entries[index - own];
}

static bool is_parents_to_clone(const struct plan *plan, const struct view_entry *entry)
{
	return plan->ids && entry->kind == VIEW_BIND &&
	       entry->flags & (VIEW_CALLERS | VIEW_NODE_COPY);
}

void spawn_reset_signals(void)
{
	const uint64_t by_default[4] = { 0 };
	sigset_t none;

	/* Directly, because libc will not touch the signals that it keeps for threads. */
	for (int signal = 1; signal < NSIG; signal++)
		syscall(SYS_rt_sigaction, signal, by_default, NULL, sizeof(uint64_t));
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static int start_session(struct setup *setup)
{
	spawn_reset_signals();
	/* Without a controlling terminal, /dev/tty leads nowhere. */
	return sys_result(setsid());
}

static int begin_network(struct setup *setup)
{
	netns_begin(&setup->netns, &setup->plan->capture);

	int r = SYS(unshare, setup->plan->namespaces & (CLONE_NEWIPC | CLONE_NEWUTS));
	return r < 0 ? r : SYS(sethostname, HOSTNAME, strlen(HOSTNAME));
}

static int enter_network(struct setup *setup)
{
	return netns_enter(&setup->netns, &setup->handles.dns_fd, &setup->handles.tcp_fd,
	                   &setup->err);
}

static int clone_sources(struct setup *setup)
{
	for (size_t i = 0; i < entry_count(setup->plan); i++) {
		const struct view_entry *entry = entry_at(setup->plan, i);

		if (entry->kind == VIEW_LAYER &&
		    (setup->trees[i] = fd_open(AT_FDCWD, entry->source, O_PATH, 0)) < 0)
			return error_sys(&setup->err, setup->trees[i], "cannot open the layer %s",
			                 entry->source);
		if (entry->kind != VIEW_BIND || entry->flags & VIEW_OF_LEADER ||
		    is_parents_to_clone(setup->plan, entry))
			continue;
		setup->trees[i] = mounts_clone_source(entry, -1, &setup->err);
		if (setup->trees[i] < 0)
			return setup->trees[i];
	}
	return 0;
}

static int await_parent(struct setup *setup)
{
	for (;;) {
		struct fds fds = { 0 };
		size_t index;
		ssize_t len =
			socket_receive(setup->status_fd, &index, sizeof(index), &fds, NULL, 0);

		if (len != sizeof(index))
			return len < 0 ? (int)len : -EPIPE;
		if (index == GO)
			return 0;
		setup->trees[index] = fds_shift(&fds);
	}
}

static int enter_cgroup(struct setup *setup)
{
	int r = setup->plan->cgroup && !setup->in_cgroup ? cgroup_enter(setup->plan->cgroup) : 0;

	return r < 0 ? r : SYS(unshare, setup->plan->namespaces & CLONE_NEWCGROUP);
}

static int mark_expendable(struct setup *setup)
{
	return setup->plan->expendable ? file_write(AT_FDCWD, "/proc/self/oom_score_adj", "1000")
	                               : 0;
}

static int take_ids(struct setup *setup)
{
	const struct creds *creds = &setup->plan->creds;
	/* The capabilities stay: whoever made this namespace was not its root. */
	int r = SYS(setresgid, creds->gid, creds->gid, creds->gid);

	return r < 0 ? r : SYS(setresuid, creds->uid, creds->uid, creds->uid);
}

static int enter_view(struct setup *setup)
{
	mode_t mask = umask(0);
	int r = mounts_enter(setup->plan->view, setup->trees, &setup->err);

	umask(mask);
	if (r == 0 && setup->plan->hands_over_root)
		r = setup->handles.root_fd = mounts_clone_root();
	return r;
}

static int fence_sockets(struct setup *setup)
{
	return setup->plan->fence_sockets ? landlock_fence_sockets(setup->plan->view) : 0;
}

static int seal_descriptors(struct setup *setup)
{
	const struct fds *passed = &setup->plan->passed;
	int kept[FDS_MAX], end = FIRST_PASSED_FD + (int)passed->count;
	int null_fd = fd_open(AT_FDCWD, "/dev/null", O_RDWR, 0);

	for (int fd = 0; fd <= (setup->plan->keeps_stderr ? STDOUT_FILENO : STDERR_FILENO); fd++)
		if (null_fd < 0 || dup2(null_fd, fd) < 0)
			return null_fd < 0 ? null_fd : last_errno();

	/* All move out of the way first, since one may sit where another is going. */
	int status_fd = fcntl(setup->status_fd, F_DUPFD_CLOEXEC, end);
	if (status_fd < 0)
		return last_errno();
	setup->status_fd = status_fd;
	for (size_t i = 0; i < passed->count; i++)
		kept[i] = fcntl(passed->items[i], F_DUPFD_CLOEXEC, end);
	for (size_t i = 0; i < passed->count; i++)
		if (kept[i] < 0 || dup2(kept[i], FIRST_PASSED_FD + (int)i) < 0)
			return last_errno();
	fd_close_others(end, &status_fd, 1);
	return 0;
}

static int load_filters(struct setup *setup)
{
	int r = filter_load(setup->plan->filter);

	return r < 0 || !setup->plan->sealed ? r : filter_load(FILTER_SEAL);
}

static int forbid_leases(struct setup *setup)
{
	return setup->plan->forbids_leases ? filter_load(FILTER_NO_LEASES) : 0;
}

static int apply_rlimits(struct setup *setup)
{
	return rlimits_apply(&setup->plan->rlimits);
}

static int drop_privileges(struct setup *setup)
{
	return creds_drop(&setup->plan->creds);
}

static int send_handles(struct setup *setup)
{
	int *slots[] = HANDLE_SLOTS(&setup->handles);
	struct ready_report report = { 0 };
	struct fds fds = { 0 };

	setup->handles.proc_fd = fd_open(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY, 0);
	setup->handles.scratch_fd = fd_open(AT_FDCWD, "/dev/shm", O_PATH | O_DIRECTORY, 0);
	for (size_t i = 0; i < ARRAY_LEN(slots); i++) {
		if (*slots[i] >= 0) {
			report.present |= 1U << i;
			fds_push(&fds, *slots[i]);
		}
	}
	ssize_t sent = socket_send(setup->status_fd,
	                           (struct span){ (char *)&report, sizeof(report) }, &fds, 0);
	return sent < 0 ? (int)sent : 0;
}

static int tie_to_parent(struct setup *setup)
{
	if (!setup->plan->dies_with_parent)
		return 0;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0)
		return last_errno();
	/* It may have gone already. */
	return poll(&(struct pollfd){ .fd = setup->status_fd }, 1, 0) == 0 ? 0 : -EPIPE;
}

static int execute(struct setup *setup)
{
	execve(setup->plan->argv[0], setup->plan->argv, setup->plan->envp);
	return error_errno(&setup->err, "cannot start %s in the sandbox", setup->plan->argv[0]);
}

struct step {
	const char *what;
	int (*run)(struct setup *setup);
};

static _Noreturn void run_steps(struct setup *setup, const struct step *steps, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		int r = steps[i].run(setup);

		if (r >= 0)
			continue;
		if (setup->err.code == 0)
			error_format(&setup->err, r, true, "cannot %s", steps[i].what);
		break;
	}
	socket_send(setup->status_fd, (struct span){ (char *)&setup->err, sizeof(setup->err) },
	            NULL, 0);
	_exit(125);
}

static const struct view_entry *find_leaders_root(const struct view *view)
{
	for (size_t i = 0; i < view->count; i++)
		if (view->entries[i].flags & VIEW_OF_LEADER)
			return &view->entries[i];
	return NULL;
}

static int enter_companions_view(struct setup *setup)
{
	const struct view *view = setup->plan->view;
	const struct view_entry *root = find_leaders_root(view);
	char proc[128];

	if (!root)
		return enter_view(setup);

	int r = mounts_set_propagation(MS_SLAVE);
	if (r == 0)
		r = setup->trees[root - view->entries] = mount_clone(AT_FDCWD, "/", AT_RECURSIVE);
	if (r < 0 || (r = enter_view(setup)) < 0)
		return r;
	snprintf(proc, sizeof(proc), "%s/proc", root->path);
	return SYS(umount2, proc, UMOUNT_DETACH);
}

/* Mounts that come from a more privileged namespace can be neither taken off nor made writable. */
static int lock_view(struct setup *setup)
{
	char mapped;

	if (!setup->plan->creds.held)
		return 0;
	/* Only while we are dumpable can the leader open our maps. */
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 || prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) < 0 ||
	    write(setup->leader_fd, ".", 1) < 0)
		return last_errno();
	return read(setup->leader_fd, &mapped, 1) == 1 ? 0 : -EPIPE;
}

static const struct step companion_steps[] = {
	{ "start the companion's session", start_session },
	{ "build the companion's root", enter_companions_view },
	{ "lock the companion's root", lock_view },
	{ "make the companion's namespaces", begin_network },
	{ "set up the companion's loopback", enter_network },
	{ "seal the companion's descriptors", seal_descriptors },
	{ "load the companion's seccomp filter", load_filters },
	{ "set the companion's resource limits", apply_rlimits },
	{ "drop the companion's privileges", drop_privileges },
	{ "execute the companion", execute },
};

static int start_companion(struct setup *setup)
{
	if (!setup->plan->companion)
		return 0;

	struct plan plan = *setup->plan->companion;
	AUTO_CLOSE int ours = -1, theirs = -1;
	int r = socket_pair(SOCK_SEQPACKET, &ours, &theirs);
	char unshared;

	plan.namespaces = SPAWN_ALL_NAMESPACES;
	if (r == 0 && find_leaders_root(plan.view))
		r = mounts_set_propagation(MS_SHARED);

	pid_t pid = r ?: SYS(clone, CLONE_NEWNS | CLONE_NEWPID | SIGCHLD, NULL, NULL, NULL, NULL);
	if (pid == 0) {
		close(ours);
		run_steps(&(struct setup){ &plan, setup->status_fd,
		                           setup->trees + setup->plan->view->count, theirs },
		          companion_steps, ARRAY_LEN(companion_steps));
	}
	fd_close(&theirs);
	/* One that has failed says why by itself. */
	if (pid < 0 || !plan.creds.held || read(ours, &unshared, 1) != 1)
		return MIN(pid, 0);
	return id_map_write_same(pid) ?: sys_result(write(ours, ".", 1));
}

static const struct step child_steps[] = {
	{ "start a session", start_session },
	{ "make the sandbox's namespaces", begin_network },
	{ "open the host's folders", clone_sources }, /* while we are still the caller */
	{ "hear from the parent", await_parent },
	{ "enter the cgroup", enter_cgroup },
	{ "set the out-of-memory score", mark_expendable },
	{ "take the sandbox's ids", take_ids }, /* files can be created only by a mapped id */
	{ "build the root", enter_view },
	{ "set up the sandbox's network", enter_network },
	{ "forbid leases", forbid_leases },
	{ "start the companion", start_companion },
	{ "fence off the host's sockets", fence_sockets }, /* it forbids mounting */
	{ "report to the parent", send_handles },
	{ "seal descriptors", seal_descriptors },
	{ "load the seccomp filter", load_filters }, /* while privileged: no no_new_privs needed */
	{ "set resource limits", apply_rlimits },
	{ "drop privileges", drop_privileges },
	{ "tie itself to the parent",
	  tie_to_parent }, /* after the last change of ids, which undoes it */
	{ "execute", execute },
};

static pid_t clone_child(struct setup *setup, int *pidfd)
{
	const struct plan *plan = setup->plan;
	int flags = (plan->namespaces & (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID)) | CLONE_PIDFD;

	/* Being born in a cgroup spares the lock that moving takes, and its wait for RCU. */
	if (plan->cgroup && plan->cgroup->dir_fd >= 0) {
		struct clone_args args = {
			.flags = (uint64_t)flags | CLONE_INTO_CGROUP,
			.pidfd = (uintptr_t)pidfd,
			.exit_signal = SIGCHLD,
			.cgroup = (uint64_t)plan->cgroup->dir_fd,
		};
		pid_t pid = SYS(clone3, &args, sizeof(args));

		setup->in_cgroup = pid >= 0;
		if (pid >= 0)
			return pid;
	}
	return SYS(clone, flags | SIGCHLD, NULL, pidfd, NULL, NULL);
}

static void tell_child(int status_fd, size_t index, const struct fds *fds)
{
	/* A child that has failed is not listening, and says why by itself. */
	socket_send(status_fd, (struct span){ (char *)&index, sizeof(index) }, fds, 0);
}

/* Where root's files are to be root's, the child's own namespace is the mapping that we need.
 * But it maps the host's other users too, whose files a capability would open. */
static int open_mapping(const struct plan *plan, pid_t child, const struct stat *owner,
                        struct error *err)
{
	if (plan->guest_uid == 0 && plan->guest_gid == 0 && owner->st_uid == 0 &&
	    owner->st_gid == 0 && !plan->creds.held)
		return ids_open_namespace(child, err);
	return ids_open_mount_mapping(plan->ids, owner->st_uid, owner->st_gid, plan->guest_uid,
	                              plan->guest_gid, err);
}

static int send_callers_trees(const struct plan *plan, pid_t child, int status_fd,
                              struct error *err)
{
	AUTO_CLOSE int mapping_fd = -1;
	struct stat st, mapped = { 0 };

	for (size_t i = 0; i < entry_count(plan); i++) {
		const struct view_entry *entry = entry_at(plan, i);

		if (!is_parents_to_clone(plan, entry))
			continue;
		if (stat(entry->source, &st) < 0)
			return error_errno(err, "cannot show %s", entry->source);
		if (mapping_fd < 0 || st.st_uid != mapped.st_uid || st.st_gid != mapped.st_gid) {
			fd_close(&mapping_fd);
			mapping_fd = open_mapping(plan, child, &st, err);
			if (mapping_fd < 0)
				return mapping_fd;
			mapped = st;
		}
		AUTO_CLOSE int tree_fd = entry->flags & VIEW_NODE_COPY
		                                 ? mounts_copy_node(entry, err)
		                                 : mounts_clone_source(entry, mapping_fd, err);
		if (tree_fd < 0)
			return tree_fd;
		tell_child(status_fd, i, &(struct fds){ { tree_fd }, 1 });
	}
	return 0;
}

int spawn_confined(const struct plan *plan, struct child *out, struct error *err)
{
	AUTO_FREE int *trees = xresize(NULL, entry_count(plan), sizeof(int));
	AUTO_CLOSE int ours = -1, theirs = -1, pidfd = -1;
	int r = socket_pair(SOCK_SEQPACKET, &ours, &theirs);

	if (r < 0)
		return error_sys(err, r, "cannot start a sandbox");
	memset(trees, -1, entry_count(plan) * sizeof(int));

	struct setup setup = {
		.plan = plan, .status_fd = theirs, .trees = trees, .handles = HANDLES_NONE
	};
	pid_t pid = clone_child(&setup, &pidfd);
	if (pid == 0) {
		close(ours);
		run_steps(&setup, child_steps, ARRAY_LEN(child_steps));
	}
	if (pid < 0) {
		error_format(err, pid, true, "cannot create namespaces");
		cure_suggest(err, true);
		return pid;
	}
	fd_close(&theirs);

	r = plan->namespaces & CLONE_NEWUSER ? id_map_write(&plan->map, pid, err) : 0;
	if (r == 0)
		r = send_callers_trees(plan, pid, ours, err);
	if (r < 0) {
		sys_pidfd_kill(pidfd, SIGKILL);
		waitpid(pid, NULL, 0);
		cure_suggest(err, false);
		return r;
	}
	tell_child(ours, GO, NULL);
	*out = (struct child){ pid, TAKE_FD(pidfd), TAKE_FD(ours) };
	return 0;
}

static void take_handles(const struct error *message, struct fds *fds, struct handles *handles)
{
	int *slots[] = HANDLE_SLOTS(handles);
	struct ready_report report;

	memcpy(&report, message, sizeof(report));
	for (size_t i = 0; i < ARRAY_LEN(slots); i++)
		if (report.present & 1U << i)
			*slots[i] = fds_shift(fds);
}

int spawn_read_status(int status_fd, struct handles *handles, struct error *err)
{
	for (;;) {
		AUTO_FDS struct fds fds = { 0 };
		struct error report = { 0 };
		ssize_t len = socket_receive(status_fd, &report, sizeof(report), &fds, NULL,
		                             MSG_DONTWAIT);

		/* A child that left messages unread resets the connection; its own come after that.
		 */
		if (len == -ECONNRESET)
			continue;
		if (len == 0 || len == -EAGAIN)
			return (int)len;
		/* A report always fits, so what was cut off is its descriptors. */
		if (len < 0)
			return error_sys(err, len == -EMSGSIZE ? -EMFILE : (int)len,
			                 "cannot hear from the starting sandbox");
		if (report.code != 0) {
			report.text[sizeof(report.text) - 1] = '\0';
			*err = report;
			cure_suggest(err, false);
			return report.code == -EAGAIN ? -EBUSY : report.code;
		}
		if (handles && handles->proc_fd < 0)
			take_handles(&report, &fds, handles);
	}
}
