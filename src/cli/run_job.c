#include "cli/run_job.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "cli/suspend.h"

/* A signal that comes again this soon after one that the guest outlived ends the run. */
#define INSIST_WITHIN_MS 1000
/* `timeout` signals us and our group at once, which is not insisting. */
#define ONE_SIGNAL_WITHIN_MS 50
/* The others in the command's group may still be putting the screen in order. */
#define STOP_AFTER_MS 50
#define STOP_ANSWERS_WITHIN_MS 2000
/* Trying keeps us from our other duties, and the guest can ask again at once. */
#define HOLD_AGAIN_AFTER_MS 5000
/* Neither `fg` on a running job nor a change of a terminal's modes is announced. */
#define LOOK_EVERY_MS 50

const int run_job_signals[] = { SIGINT,   SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1, SIGUSR2,
	                        SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, 0 };

static void send_signal(struct run_job *job, int signal, uint64_t flags)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_PID, job->pid);
	field_add_number(&fields, FIELD_SIGNAL, (uint64_t)signal);
	field_add_number(&fields, FIELD_FLAGS, flags);
	stream_close(stream_open(job->channel, FRAME_SIGNAL, buf_span(&fields), NULL, NULL, NULL));
}

void run_job_forward(struct run_job *job, int signal)
{
	job->early_signal = job->pid ? 0 : signal;
	if (job->pid)
		send_signal(job, signal, 0);
}

static void on_look_again(struct timer *timer);

/* Puts the command where we are: in the foreground or the background. */
static void follow_terminal(struct run_job *job, bool and_continue)
{
	struct terminal *terminal = &job->stdio.terminal;
	bool in_background = terminal_is_in_background(terminal);
	bool moved = TAKE(job->in_background, in_background) != in_background;

	if (keyboard_update(&terminal->keyboard, in_background))
		timer_start(&job->look_again, LOOK_EVERY_MS, on_look_again);
	if (!moved && !and_continue)
		return;
	terminal_resize(terminal);
	send_signal(job, and_continue ? SIGCONT : 0,
	            SPAWN_JOB | (in_background ? SPAWN_BACKGROUND : 0));
}

static void on_look_again(struct timer *timer)
{
	follow_terminal(CONTAINER_OF(timer, struct run_job, look_again), false);
}

static void on_continued(struct run_job *job)
{
	timer_stop(&job->stop_due);
	job->told_to_stop_ms = 0;
	if (!job->stdio.terminal.streams || !job->pid)
		return;
	/* If it was SIGSTOP that stopped us, the shell has changed the modes behind our back. */
	keyboard_give_back(&job->stdio.terminal.keyboard);
	follow_terminal(job, true);
}

static void stop(struct run_job *job, int signal, bool with_group)
{
	bool may_try = !job->hold_failed_ms ||
	               clock_monotonic_ms() - job->hold_failed_ms > HOLD_AGAIN_AFTER_MS;

	if (may_try && job->ops->hold(job, true) == 0) {
		terminal_leave(&job->stdio.terminal);
		suspend_self(signal, with_group, job->deadline_ms);
		job->ops->hold(job, false);
	} else if (may_try) {
		job->hold_failed_ms = clock_monotonic_ms();
		keyboard_give_back(&job->stdio.terminal.keyboard);
		log_line("not suspended, as the sandbox's processes cannot all be stopped");
	}
	/* By way of the queue, so that the SIGTERM of a shell's `kill` gets there first. */
	kill(getpid(), SIGCONT);
}

static void on_stop_due(struct timer *timer)
{
	struct run_job *job = CONTAINER_OF(timer, struct run_job, stop_due);
	bool wants_terminal = job->stop_signal == SIGTTIN || job->stop_signal == SIGTTOU;
	/* Then the rest of our job has been told too, or was not meant. */
	bool was_told = job->told_to_stop_ms &&
	                clock_monotonic_ms() - job->told_to_stop_ms < STOP_ANSWERS_WITHIN_MS;

	if (wants_terminal && !terminal_is_in_background(&job->stdio.terminal)) {
		follow_terminal(job, true);
	} else if (suspend_is_possible()) {
		stop(job, wants_terminal ? job->stop_signal : SIGTSTP, !was_told);
	} else {
		/* It will never get the terminal. The kernel does the same to a job with no shell.
		 */
		if (wants_terminal)
			run_job_forward(job, SIGHUP);
		follow_terminal(job, true);
	}
}

static void on_told_to_stop(struct run_job *job, int signal)
{
	if (!job->pid || !suspend_is_possible())
		return;
	/* With a terminal, the command gets to tidy up, or to refuse. */
	if (signal == SIGTSTP && job->stdio.terminal.streams) {
		job->told_to_stop_ms = clock_monotonic_ms();
		run_job_forward(job, signal);
	} else {
		stop(job, signal, false);
	}
}

void run_job_signal(struct run_job *job, int signal)
{
	uint64_t now_ms = clock_monotonic_ms(), since_ms = now_ms - job->last_signal_ms;
	/* Not SIGINT: agents give two quick Ctrl-Cs a meaning of their own. */
	bool counts = signal_asks_to_end(signal) && signal != SIGINT;

	job->interrupted |= signal == SIGINT;
	if (counts)
		job->last_signal_ms = now_ms;
	if (signal == SIGWINCH)
		terminal_resize(&job->stdio.terminal);
	else if (signal == SIGCONT)
		on_continued(job);
	else if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU)
		on_told_to_stop(job, signal);
	else if (counts && since_ms > ONE_SIGNAL_WITHIN_MS && since_ms < INSIST_WITHIN_MS)
		job->ops->insisted(job);
	else if (signal != 0)
		run_job_forward(job, signal);
}

static void on_keys_insisted(struct keyboard *keyboard)
{
	struct run_job *job = CONTAINER_OF(keyboard, struct run_job, stdio.terminal.keyboard);

	job->ops->insisted(job);
}

static int on_started(struct run_job *job, struct frame *frame)
{
	job->pid = field_number(frame->body, FIELD_PID, 0);

	int r = job->pid ? run_stdio_start(&job->stdio, fds_shift(&frame->fds)) : -EPROTO;
	if (r < 0)
		return r;
	follow_terminal(job, false);
	if (job->early_signal)
		run_job_forward(job, job->early_signal);
	return 0;
}

static void on_done(struct run_job *job, struct span fields)
{
	struct run_result *result = job->result;

	if (field_error(fields, &result->failure) < 0) {
		result->exec_failed = field_number(fields, FIELD_STAGE, 0) == STAGE_EXEC;
	} else {
		result->has_status = true;
		result->status = (int)(field_number(fields, FIELD_STATUS, SIGKILL) & 0xffff);
		result->cpu_us = field_number(fields, FIELD_CPU_US, 0);
		result->largest_process = field_number(fields, FIELD_PEAK_MEMORY, 0) & INT64_MAX;
	}
	run_job_leave(job);
	job->ops->ended(job);
}

static int on_frame(void *owner, struct frame *frame)
{
	struct run_job *job = owner;

	if (frame->type == FRAME_STARTED && job->pid == 0)
		return on_started(job, frame);
	if (frame->type == FRAME_STOPPED && job->pid && job->stdio.terminal.streams) {
		job->stop_signal = (int)field_number(frame->body, FIELD_SIGNAL, SIGTSTP);
		if (!timer_active(&job->stop_due))
			timer_start(&job->stop_due, STOP_AFTER_MS, on_stop_due);
		return 0;
	}
	if (frame->type != FRAME_DONE)
		return -EPROTO;
	on_done(job, frame->body);
	return 0;
}

static void on_lost(void *owner)
{
	struct run_job *job = owner;

	job->stream = NULL;
	run_job_leave(job);
}

int run_job_init(struct run_job *job, const struct run_job_ops *ops, struct run_result *result,
                 struct error *err)
{
	int r = run_stdio_init(&job->stdio, err);

	job->ops = ops;
	job->result = result;
	job->stdio.terminal.keyboard.insisted = on_keys_insisted;
	return r;
}

int run_job_spawn(struct run_job *job, struct channel *channel, struct buf *fields,
                  struct error *err)
{
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	struct terminal *terminal = &job->stdio.terminal;

	job->channel = channel;
	job->in_background = terminal_is_in_background(terminal);
	terminal_describe(terminal, fields);
	/* With no terminal it needs no supervisor, and starts sooner. */
	field_add_number(fields, FIELD_FLAGS,
	                 terminal->streams | (terminal->streams ? SPAWN_JOB : SPAWN_SOLE) |
	                         (job->in_background ? SPAWN_BACKGROUND : 0));
	if (buf_len(fields) > FRAME_REQUEST_MAX)
		return error_set(
			err, -E2BIG,
			"the command and its variables are larger than 4M; pass data in a file");
	job->stream = stream_open(channel, FRAME_SPAWN, buf_span(fields), &job->stdio.guest_ends,
	                          &ops, job);
	return 0;
}

void run_job_leave(struct run_job *job)
{
	stream_close(TAKE_PTR(job->stream));
	timer_stop(&job->look_again);
	timer_stop(&job->stop_due);
	/* What is typed from now on is the shell's. */
	keyboard_done(&job->stdio.terminal.keyboard);
}

static volatile sig_atomic_t postponed_signal;

/* A reader that never reads must not make us unstoppable. */
static void on_signal_while_delivering(int signal)
{
	_exit(128 + (signal == SIGALRM ? postponed_signal : signal));
}

void run_job_finish(struct run_job *job, int late_signal)
{
	sigset_t unblocked;

	terminal_release(&job->stdio.terminal);
	sigemptyset(&unblocked);
	for (const int *watched = run_job_signals; *watched; watched++) {
		if (signal_asks_to_end(*watched))
			signal(*watched, on_signal_while_delivering);
		if (*watched != SIGUSR1 && *watched != SIGUSR2)
			sigaddset(&unblocked, *watched);
	}
	sigprocmask(SIG_UNBLOCK, &unblocked, NULL);
	/* It may have been meant for the command, which has just ended: allow time to finish. */
	if (late_signal) {
		postponed_signal = late_signal;
		signal(SIGALRM, on_signal_while_delivering);
		alarm(1);
	}
	if (run_stdio_finish(&job->stdio) < 0 && job->result)
		job->result->output_lost = true;
	alarm(0);
}

void run_job_share_interrupt(const struct run_job *job)
{
	bool was_typed = job->stdio.terminal.keyboard.interrupted;

	if (!(was_typed || job->interrupted) || !job->result->has_status ||
	    job->result->status != SIGINT || job->result->failure.code || !suspend_is_possible())
		return;
	signal(SIGINT, SIG_DFL);
	/* While the terminal was raw, the rest of our job did not get it. */
	kill(was_typed ? 0 : getpid(), SIGINT);
}
