/*
 * A sweep over /proc is no snapshot: a guest that it has not reached yet can fork, or wake one that
 * it has passed. But a thread cannot run without its count of context switches rising. So if two
 * sweeps find the same threads, all stopped and with the same counts, there was a moment between
 * them at which none ran, and none is left to wake the others.
 *
 * The kernel still can: a guest may have asked for SIGCONT from a timer, say. That is what the
 * lookout is for, a process that goes on sweeping while we are stopped.
 */
#include "confine/freezer.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "confine/procs.h"

/* For this long we go by generations, and wait for those that are deep in a system call. */
#define GENTLE_MS 400
#define GIVE_UP_MS 1500
#define LOOK_EVERY_MS 100
#define STATUS_MAX (256 * KIB)

/* In rising order of concern. */
enum motion {
	MOTION_STOPPED,
	MOTION_IN_KERNEL, /* a signal takes effect before it next runs code of its own */
	MOTION_RUNNING,
};

struct sweep {
	struct proc_list procs;
	enum motion *motions;
	enum motion most;
	uint64_t digest; /* of every thread's number and context switches */
};

static void sweep_done(struct sweep *sweep)
{
	procs_done(&sweep->procs);
	free(sweep->motions);
}

static uint64_t stir(uint64_t digest, uint64_t number)
{
	return (digest ^ number) * 0x100000001b3;
}

static enum motion look_at_thread(int threads_fd, const char *name, uint64_t *digest)
{
	static const char *const counts[] = { "Pid:", "voluntary_ctxt_switches:",
		                              "nonvoluntary_ctxt_switches:" };
	AUTO_FREE char *path = xformat("%s/status", name);
	AUTO_BUF struct buf text = { 0 };

	/* One that has just gone may have left a child. */
	if (file_read(threads_fd, path, &text, STATUS_MAX) < 0)
		return MOTION_RUNNING;
	ARRAY_EACH(key, counts) {
		uint64_t number = 0;

		text_find_number(buf_span(&text), *key, &number);
		*digest = stir(*digest, number);
	}
	/* The kernel escapes a line break in the name, which comes first. */
	struct span state =
		span_after(buf_span(&text), span_find(buf_span(&text), SPAN("\nState:")));
	uint8_t letter = 'R';
	if (span_take_prefix(&state, "\nState:\t"))
		span_take_u8(&state, &letter);
	return strchr("TtZX", letter) ? MOTION_STOPPED
	       : letter == 'D'        ? MOTION_IN_KERNEL
	                              : MOTION_RUNNING;
}

static enum motion look_at_process(int all_fd, const struct proc *proc, uint64_t *digest)
{
	AUTO_FREE char *path = xformat("%d/task", proc->pid);
	AUTO_DIR DIR *threads = dir_open(all_fd, path);
	enum motion most = threads ? MOTION_STOPPED : MOTION_RUNNING;

	/* gVisor shows no threads of a zombie. */
	if (proc->dead && proc->threads <= 1) {
		*digest = stir(*digest, (uint64_t)proc->pid);
		return MOTION_STOPPED;
	}
	for (struct dirent *entry; threads && (entry = dir_next(threads));) {
		enum motion motion = look_at_thread(dirfd(threads), entry->d_name, digest);

		most = MAX(most, motion);
	}
	return most;
}

static void sweep_take(const struct freezer *freezer, int proc_fd, struct sweep *out)
{
	/* It may be the agent's own folder; see procs.h. */
	AUTO_CLOSE int all_fd =
		fd_open(proc_fd, faccessat(proc_fd, "task", F_OK, 0) == 0 ? ".." : ".",
	                O_PATH | O_DIRECTORY, 0);

	*out = (struct sweep){ 0 };
	procs_list(proc_fd, &out->procs);
	out->motions = xalloc((out->procs.count + 1) * sizeof(*out->motions));
	/* Not even the agent: we could not see. */
	if (out->procs.count == 0)
		out->most = MOTION_RUNNING;
	for (size_t i = 0; i < out->procs.count; i++) {
		if (freezer->with_agent || out->procs.items[i].pid != out->procs.first)
			out->motions[i] =
				look_at_process(all_fd, &out->procs.items[i], &out->digest);
		out->most = MAX(out->most, out->motions[i]);
	}
}

static bool has_running_parent(const struct sweep *sweep, const struct proc *proc)
{
	for (size_t i = 0; i < sweep->procs.count; i++)
		if (sweep->procs.items[i].pid == proc->parent)
			return sweep->motions[i] == MOTION_RUNNING;
	return false;
}

static void note_stopped(struct freezer *freezer, pid_t pid)
{
	for (size_t i = 0; i < freezer->count; i++)
		if (freezer->stopped[i] == pid)
			return;
	APPEND(freezer->stopped, freezer->count) = pid;
}

static void stop_those_in_motion(struct freezer *freezer, int proc_fd, const struct sweep *sweep,
                                 bool gently)
{
	for (size_t i = 0; i < sweep->procs.count; i++) {
		const struct proc *proc = &sweep->procs.items[i];

		if (sweep->motions[i] != MOTION_STOPPED &&
		    !(gently && has_running_parent(sweep, proc)) &&
		    procs_signal(proc_fd, proc->pid, SIGSTOP) == 0)
			note_stopped(freezer, proc->pid);
	}
}

void freezer_hold_back(struct freezer *freezer, int proc_fd)
{
	CLEANUP(sweep_done) struct sweep sweep;

	sweep_take(freezer, proc_fd, &sweep);
	stop_those_in_motion(freezer, proc_fd, &sweep, false);
}

bool freezer_has_stirred(const struct freezer *freezer, int proc_fd)
{
	CLEANUP(sweep_done) struct sweep sweep;

	sweep_take(freezer, proc_fd, &sweep);
	return sweep.digest != freezer->digest || sweep.most == MOTION_RUNNING;
}

static _Noreturn void look_out(const struct freezer *freezer, int proc_fd, pid_t sleeper)
{
	bool stirred = false;

	prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
	prctl(PR_SET_NAME, "hutch-lookout", 0, 0, 0);
	setsid();
	fd_close_others(0, &proc_fd, 1);
	while (getppid() == sleeper) {
		poll(NULL, 0, LOOK_EVERY_MS);
		stirred = stirred || freezer_has_stirred(freezer, proc_fd);
		/* Again and again, as it may not have stopped yet. */
		if (stirred)
			kill(sleeper, SIGCONT);
	}
	_exit(0);
}

static int post_lookout(struct freezer *freezer, int proc_fd)
{
	pid_t sleeper = getpid(), pid = fork();

	if (pid == 0)
		look_out(freezer, proc_fd, sleeper);
	freezer->lookout = MAX(pid, 0);
	return pid < 0 ? last_errno() : 0;
}

static int end_attempt(struct freezer *freezer, int result)
{
	freezer->began_ms = 0;
	freezer->was_still = false;
	return result;
}

int freezer_step(struct freezer *freezer, int proc_fd)
{
	CLEANUP(sweep_done) struct sweep sweep = { 0 };
	uint64_t now_ms = clock_monotonic_ms();

	freezer->began_ms = freezer->began_ms ?: now_ms;
	if (!freezer->was_still && now_ms - freezer->began_ms >= GIVE_UP_MS)
		return end_attempt(freezer, -EBUSY);
	sweep_take(freezer, proc_fd, &sweep);

	bool gently = now_ms - freezer->began_ms < GENTLE_MS;
	bool is_still = sweep.most <= (gently ? MOTION_STOPPED : MOTION_IN_KERNEL);
	if (freezer->was_still && is_still && sweep.digest == freezer->digest)
		return end_attempt(freezer, 0);
	stop_those_in_motion(freezer, proc_fd, &sweep, gently);
	freezer->was_still = is_still && !freezer->was_still;
	freezer->digest = sweep.digest;
	return !is_still && gently ? FREEZER_WAIT : FREEZER_AGAIN;
}

int freezer_freeze(struct freezer *freezer, int proc_fd)
{
	int r;

	while ((r = freezer_step(freezer, proc_fd)) > 0)
		if (r == FREEZER_WAIT)
			poll(NULL, 0, 1);
	if (r == 0)
		r = post_lookout(freezer, proc_fd);
	if (r < 0)
		freezer_thaw(freezer, proc_fd);
	return r;
}

/* It is the first to be stopped and the last to be woken. Its signal may still be on the way. */
static bool is_agent_stopped(int proc_fd)
{
	AUTO_BUF struct buf text = { 0 };

	file_read(proc_fd, "1/status", &text, STATUS_MAX);
	const char *pending = strstr(buf_string(&text), "\nShdPnd:");
	return strstr(buf_string(&text), "\nState:\tT") || !pending ||
	       strtoull(pending + strlen("\nShdPnd:"), NULL, 16) & 1ULL << (SIGSTOP - 1);
}

void freezer_thaw_inherited(int proc_fd)
{
	AUTO_PROCS struct proc_list all = { 0 };

	if (is_agent_stopped(proc_fd))
		procs_list(proc_fd, &all);
	for (size_t left = all.count; left > 0; left--)
		procs_signal(proc_fd, all.items[left - 1].pid, SIGCONT);
}

void freezer_thaw(struct freezer *freezer, int proc_fd)
{
	while (freezer->count > 0)
		procs_signal(proc_fd, freezer->stopped[--freezer->count], SIGCONT);
	freezer_done(freezer);
}

void freezer_done(struct freezer *freezer)
{
	if (freezer->lookout) {
		kill(freezer->lookout, SIGKILL);
		waitpid(freezer->lookout, NULL, 0);
	}
	free(freezer->stopped);
	*freezer = (struct freezer){ 0 };
}
