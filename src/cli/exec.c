/* `hutch exec`: a second command in a live run. */
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/control.h"
#include "cli/run_job.h"
#include "cli/suspend.h"

/* The caller's own shell may be one that the sandbox does not show. */
#define FIRST_SHELL "for s; do command -v \"$s\" > /dev/null && exec \"$s\"; done"

struct exec {
	struct name_slot slot;
	struct channel *channel;
	struct run_job job;
	struct watch signals;
	struct run_result result;
	bool is_greeted, is_over, lost_run;
};

static void end_by_signal(struct exec *exec, int signal)
{
	run_job_leave(&exec->job);
	exec->result.has_status = true;
	exec->result.status = signal;
	exec->is_over = true;
}

static void on_ended(struct run_job *job)
{
	CONTAINER_OF(job, struct exec, job)->is_over = true;
}

static void on_insisted(struct run_job *job)
{
	end_by_signal(CONTAINER_OF(job, struct exec, job), SIGKILL);
}

/* The run stays awake and keeps the limits. With a terminal, the command has stopped by itself. */
static int on_hold(struct run_job *job, bool held)
{
	if (!job->stdio.terminal.streams)
		run_job_forward(job, held ? SIGSTOP : SIGCONT);
	return 0;
}

static void on_signal(struct watch *watch, uint32_t events)
{
	struct exec *exec = CONTAINER_OF(watch, struct exec, signals);
	int signal = watch_next_signal(watch);

	/* The run may be busy with its --setup for a long time. */
	if (!exec->is_greeted && signal_asks_to_end(signal))
		end_by_signal(exec, signal);
	else if (!exec->is_over)
		run_job_signal(&exec->job, signal);
}

static void on_ready(void *owner)
{
	((struct exec *)owner)->is_greeted = true;
}

static void on_failed(void *owner, const struct error *err)
{
	struct exec *exec = owner;

	if (TAKE(exec->is_over, true))
		return;
	exec->lost_run = err->code == -EPIPE && exec->job.pid;
	if (err->code != -EPIPE)
		exec->result.failure = *err;
	else if (exec->lost_run)
		end_by_signal(exec, SIGKILL);
	else
		error_format(&exec->result.failure, -EPIPE, false,
		             "%s has ended, or has too many commands already", exec->slot.name);
}

static void add_command(const struct invocation *invocation, char **command, struct buf *fields)
{
	const char *const shell[] = {
		"/bin/sh", "-c", FIRST_SHELL, "sh", env_get(&invocation->env, "SHELL"),
		"bash",    "sh",
	};

	for (size_t i = 0; !command[0] && i < ARRAY_LEN(shell); i++)
		field_add_text(fields, FIELD_ARG, shell[i]);
	for (; *command; command++)
		field_add_text(fields, FIELD_ARG, *command);
}

static int start(struct exec *exec, const struct invocation *invocation, struct error *err)
{
	static const struct channel_ops channel_ops = { .ready = on_ready, .failed = on_failed };
	static const struct run_job_ops job_ops = { on_ended, on_insisted, on_hold };
	const char *term = env_get(&invocation->env, "TERM");
	char **command = invocation->command + 1;
	AUTO_BUF struct buf fields = { 0 }, variable = { 0 };
	int r = name_find_live(invocation->state, invocation->command[0], &exec->slot, err);

	if (r < 0)
		return r;
	if (control_is_suspended(&exec->slot))
		return error_set(
			err, -EAGAIN,
			"%s is suspended, and nothing runs there meanwhile; continue it with "
			"`fg` or `bg`",
			exec->slot.name);
	AUTO_CLOSE int fd = control_connect(&exec->slot, err);
	if (fd < 0)
		return fd;
	if ((r = loop_init()) < 0 ||
	    (r = watch_signals(&exec->signals, run_job_signals, on_signal)) < 0)
		return error_sys(err, r, "cannot start the event loop");
	if ((r = run_job_init(&exec->job, &job_ops, &exec->result, err)) < 0)
		return r;

	add_command(invocation, *command && strcmp(*command, "--") == 0 ? command + 1 : command,
	            &fields);
	/* This terminal may be of another kind than the run's. */
	if (term && exec->job.stdio.terminal.streams) {
		buf_format(&variable, "TERM=%s", term);
		field_add(&fields, FIELD_ENV, buf_span(&variable));
	}
	exec->channel = channel_new(TAKE_FD(fd), &channel_ops, exec);
	return run_job_spawn(&exec->job, exec->channel, &fields, err);
}

static int execute(struct exec *exec, const struct invocation *invocation)
{
	struct run_result *result = &exec->result;

	result->ended_by = LIMIT_COUNT;
	signal(SIGPIPE, SIG_IGN);
	suspend_prepare();
	exec->is_over = start(exec, invocation, &result->failure) < 0;
	while (!exec->is_over)
		loop_run_once();
	run_job_leave(&exec->job);
	channel_free(TAKE_PTR(exec->channel));
	run_job_finish(&exec->job, 0);
	if (exec->lost_run)
		log_line("%s has ended, and this command with it", exec->slot.name);
	if (result->failure.code)
		log_line("%s", result->failure.text);
	name_slot_done(&exec->slot);
	run_job_share_interrupt(&exec->job);
	return run_result_exit_code(result);
}

static bool is_for_a_run(const struct invocation *invocation, const char *name)
{
	AUTO_SLOT struct name_slot slot = { 0 };
	struct error err;
	int r = name_find_live(invocation->state, name, &slot, &err);

	return r != -ENOENT;
}

/* Anything but a live run's name is for a server, as are all flags. */
int exec_main(char **args)
{
	static struct exec exec;
	AUTO_INVOCATION struct invocation invocation;
	struct error err;
	int r = invocation_init(&invocation, 0, &err);

	if (r == 0 && (!args[0] || args[0][0] == '-' || !is_for_a_run(&invocation, args[0])))
		return client_main(args);
	invocation.command = args;
	if (r == 0 && args[1] && args[1][0] == '-' && strcmp(args[1], "--") != 0)
		r = error_set(&err, -EINVAL, "usage: hutch exec NAME [-- CMD [ARG...]]");
	if (r < 0)
		log_line("%s", err.text);
	return r < 0 ? EXIT_HUTCH_FAILED : execute(&exec, &invocation);
}
