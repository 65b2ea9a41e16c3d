/*
 * `hutch run`. The states follow one another:
 *
 *   starting -> running -> measuring -> copying (--out) -> stopping -> over
 *
 * A limit, a failure or a repeated signal cuts the first two short.
 */
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/names.h"
#include "cli/run_out.h"
#include "cli/run_publish.h"
#include "cli/run_result.h"
#include "cli/run_review.h"
#include "cli/run_setting.h"
#include "cli/run_setup.h"
#include "cli/run_stdio.h"

/* A signal that comes again this soon after one that the guest outlived ends the run. */
#define INSIST_WITHIN_MS 1000

enum run_state {
	RUN_STARTING,
	RUN_RUNNING,
	RUN_MEASURING,
	RUN_COPYING,
	RUN_STOPPING,
	RUN_OVER,
};

struct run {
	struct invocation invocation;
	enum run_state state;
	bool cwd_shown;
	struct isolation *isolation;
	struct machine *machine;
	struct channel *channel;
	struct stream *command;
	uint64_t pid, last_signal_ms;
	int early_signal; /* it came before we knew the pid */
	int late_signal;  /* it came when the sandbox was ending anyway */
	struct watch signals;
	struct timer deadline;
	struct run_stdio stdio;
	struct run_out out;
	struct run_publish publish;
	struct run_review *review;
	struct name_slot slot;
	char id[24];
	int learn_fd;
	struct run_result result;
};

static void stop_machine(struct run *run)
{
	run->state = RUN_STOPPING;
	machine_stop(run->machine);
}

static void on_copied(struct run_out *out)
{
	struct run *run = CONTAINER_OF(out, struct run, out);

	if (run->state == RUN_COPYING)
		stop_machine(run);
}

/* The command is over, by itself or because we say so. */
static void wind_down(struct run *run)
{
	if (run->state > RUN_RUNNING)
		return;
	timer_stop(&run->deadline);
	stream_close(TAKE_PTR(run->command));
	if (run->state == RUN_STARTING) {
		stop_machine(run);
		return;
	}
	run->state = RUN_MEASURING;
	machine_measure(run->machine, true);
}

static void end_early(struct run *run, enum limit cause, int signal)
{
	if (run->state > RUN_RUNNING)
		return;
	run->result.ended_by = cause;
	run->result.has_status = true;
	run->result.status = signal;
	wind_down(run);
}

static void on_measured(void *owner, const struct usage *usage)
{
	struct run *run = owner;

	if (run->state <= RUN_MEASURING)
		run->result.usage = *usage;
	if (run->state == RUN_MEASURING) {
		run->state = RUN_COPYING;
		run_out_start(&run->out, run->channel, on_copied);
	} else if (usage->stuck != LIMIT_COUNT) {
		end_early(run, usage->stuck, SIGKILL);
	}
}

static void on_deadline(struct timer *timer)
{
	end_early(CONTAINER_OF(timer, struct run, deadline), LIMIT_TIMEOUT, SIGKILL);
}

static void forward_signal(struct run *run, int signal)
{
	AUTO_BUF struct buf fields = { 0 };

	run->early_signal = run->pid ? 0 : signal;
	if (!run->pid)
		return;
	field_add_number(&fields, FIELD_PID, run->pid);
	field_add_number(&fields, FIELD_SIGNAL, (uint64_t)signal);
	stream_close(stream_open(run->channel, FRAME_SIGNAL, buf_span(&fields), NULL, NULL, NULL));
}

static int on_command_frame(void *owner, struct frame *frame)
{
	struct run *run = owner;
	struct run_result *result = &run->result;

	if (frame->type == FRAME_STARTED && run->pid == 0) {
		run->pid = field_number(frame->body, FIELD_PID, 0);
		if (run->early_signal)
			forward_signal(run, run->early_signal);
		return run->pid ? run_stdio_start(&run->stdio, fds_shift(&frame->fds)) : -EPROTO;
	}
	if (frame->type != FRAME_DONE)
		return -EPROTO;
	if (field_error(frame->body, &result->failure) < 0) {
		result->exec_failed = field_number(frame->body, FIELD_STAGE, 0) == STAGE_EXEC;
	} else {
		result->has_status = true;
		result->status = (int)(field_number(frame->body, FIELD_STATUS, SIGKILL) & 0xffff);
		result->cpu_us = field_number(frame->body, FIELD_CPU_US, 0);
		result->largest_process =
			field_number(frame->body, FIELD_PEAK_MEMORY, 0) & INT64_MAX;
	}
	wind_down(run);
	return 0;
}

static void on_command_lost(void *owner)
{
	((struct run *)owner)->command = NULL;
}

static void on_channel_failed(void *owner, const struct error *err)
{
	struct run *run = owner;

	if (run->state == RUN_COPYING && err->code != -EPIPE)
		log_line("%s", err->text);
	run_publish_done(&run->publish);
	channel_free(TAKE_PTR(run->channel));
	if (run->state == RUN_RUNNING)
		run->result.failure = *err;
	wind_down(run);
}

static void on_connected(void *owner, int channel_fd)
{
	static const struct channel_ops channel_ops = { .failed = on_channel_failed };
	static const struct stream_ops ops = { on_command_frame, NULL, on_command_lost };
	struct run *run = owner;
	AUTO_BUF struct buf fields = { 0 };
	AUTO_STRV struct strv env = { 0 };

	run_setting_build_env(&run->invocation, run->isolation, false, &env);
	for (char **word = run->invocation.command; *word; word++)
		field_add_text(&fields, FIELD_ARG, *word);
	field_add_list(&fields, FIELD_ENV, &env);
	field_add_text(&fields, FIELD_CWD,
	               run->cwd_shown ? run->invocation.cwd
	                              : env_get(&run->isolation->env, "HOME"));
	run_stdio_describe(&run->stdio, &fields, SPAWN_SOLE);

	run->state = RUN_RUNNING;
	run->channel = channel_new(channel_fd, &channel_ops, run);
	run_publish_start(&run->publish, run->channel);
	if (buf_len(&fields) <= FRAME_REQUEST_MAX) {
		run->command = stream_open(run->channel, FRAME_SPAWN, buf_span(&fields),
		                           &run->stdio.guest_ends, &ops, run);
		return;
	}
	error_format(&run->result.failure, -E2BIG, false,
	             "the command and its variables are larger than 4M; pass data in a file");
	wind_down(run);
}

static void on_stopped(void *owner, const struct error *err)
{
	struct run *run = owner;
	struct run_result *result = &run->result;
	bool by_itself = run->state < RUN_COPYING;

	run->state = RUN_OVER;
	run_publish_done(&run->publish);
	channel_free(TAKE_PTR(run->channel));
	if (err)
		result->failure = *err;
	else if (by_itself && !result->has_status && !result->failure.code)
		error_format(&result->failure, -EPIPE, false, "the sandbox ended unexpectedly");
	if (by_itself && !err)
		run_out_start(&run->out, NULL, on_copied);
	/* Files in scratch space can take so much of the memory that even the agent has to go. */
	if (result->failure.code == -EPIPE && result->usage.hits[LIMIT_MEMORY] > 0) {
		result->failure.code = 0;
		result->has_status = true;
		result->status = SIGKILL;
	}
}

static void on_removed(void *owner)
{
	((struct run *)owner)->machine = NULL;
}

static void on_signal(struct watch *watch, uint32_t events)
{
	struct run *run = CONTAINER_OF(watch, struct run, signals);
	int signal = watch_next_signal(watch);
	bool ends = signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
	uint64_t now_ms = clock_monotonic_ms();

	if (signal == SIGWINCH) {
		run_stdio_resize(&run->stdio);
	} else if (run->state == RUN_RUNNING && signal != 0) {
		/* `timeout` signals us and our group at once, which is not insisting. */
		uint64_t since_ms = now_ms - run->last_signal_ms;

		if (ends && since_ms > 50 && since_ms < INSIST_WITHIN_MS)
			end_early(run, LIMIT_COUNT, SIGKILL);
		else
			forward_signal(run, signal);
		run->last_signal_ms = ends ? now_ms : run->last_signal_ms;
	} else if (ends && run->state == RUN_COPYING) {
		stop_machine(run);
	} else if (ends && run->state > RUN_RUNNING) {
		run->late_signal = signal;
	} else if (ends) {
		end_early(run, LIMIT_COUNT, signal);
	}
}

static const int handled_signals[] = { SIGINT,  SIGTERM, SIGHUP,   SIGQUIT,
	                               SIGUSR1, SIGUSR2, SIGWINCH, 0 };

static int start(struct run *run, struct error *err)
{
	static const struct machine_events events = { on_connected, on_measured, on_stopped,
		                                      on_removed };
	const struct policy *policy = &run->invocation.policy;
	const struct machine_spec spec = { run->id, policy->limits, &events, run };
	uint64_t timeout_ms = policy->limits.of[LIMIT_TIMEOUT], started_ms = clock_monotonic_ms();
	int r = loop_init();

	snprintf(run->id, sizeof(run->id), "run-%d", getpid());
	if (r < 0)
		return error_sys(err, r, "cannot start the event loop");
	if ((r = run_setting_show_cwd(&run->invocation, &run->cwd_shown, err)) < 0 ||
	    (policy->name && (r = name_claim(run->invocation.state, policy->name, &run->slot,
	                                     &run->invocation.policy.kept_home, err)) < 0) ||
	    (r = run_review_begin(&run->invocation, &run->review, err)) < 0 ||
	    (r = isolation_open_for_run(policy, &run->isolation, err)) < 0 ||
	    (r = run_out_init(&run->out, &run->invocation, err)) < 0 ||
	    (r = run_publish_init(&run->publish, policy, err)) < 0 ||
	    (policy->setup.command &&
	     (r = run_setup(&run->invocation, run->isolation, run->id, &run->result, err)) < 0))
		return r;
	if ((r = watch_signals(&run->signals, handled_signals, on_signal)) < 0)
		return error_sys(err, r, "cannot watch for signals");
	r = machine_start(run->isolation, &spec, &run->machine, err);
	if (r < 0)
		return r;
	if (timeout_ms != UNLIMITED)
		timer_start(&run->deadline,
		            timeout_ms - MIN(clock_monotonic_ms() - started_ms, timeout_ms),
		            on_deadline);
	r = run_stdio_init(&run->stdio, err);
	if (r < 0)
		stop_machine(run);
	return r;
}

static struct run the_run;

/* A reader that never reads must not make us unstoppable, nor leave the terminal raw. */
static void on_signal_while_delivering(int signal)
{
	/* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it calls only tcsetattr(). */
	run_stdio_restore_terminal(&the_run.stdio);
	_exit(128 + (signal == SIGALRM ? the_run.late_signal : signal));
}

static void deliver_output(struct run *run)
{
	static const int stoppers[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
	sigset_t unblocked;

	sigemptyset(&unblocked);
	ARRAY_EACH(stopper, stoppers) {
		signal(*stopper, on_signal_while_delivering);
		sigaddset(&unblocked, *stopper);
	}
	sigprocmask(SIG_UNBLOCK, &unblocked, NULL);
	/* It may have been meant for the command, which has just ended: allow time to finish. */
	if (run->late_signal) {
		signal(SIGALRM, on_signal_while_delivering);
		alarm(1);
	}
	run->result.output_lost = run_stdio_finish(&run->stdio) < 0 || run->out.failed;
}

static void gather_network_results(struct run *run)
{
	struct egress *egress = run->isolation->egress;
	struct error err;

	egress_settle(egress);
	if (run->result.ended_by == LIMIT_TIMEOUT)
		egress_audit_limit(egress, run->id, LIMIT_TIMEOUT,
		                   run->invocation.policy.limits.of[LIMIT_TIMEOUT]);
	run->result.blocked = json_incref(egress_blocked(egress));
	run->result.findings = json_incref(run->isolation->findings);
	if (run->learn_fd >= 0 &&
	    run_learned_write(run->learn_fd, egress_reached(egress), &err) < 0)
		run->result.failure = err;
}

static int execute(struct run *run, int report_fd)
{
	struct run_result *result = &run->result;
	const struct limits *limits = &run->invocation.policy.limits;
	uint64_t started_us = clock_monotonic_us();
	struct protections protections;
	struct error err;

	result->ended_by = LIMIT_COUNT;
	result->started_unix_ms = clock_unix_ms();
	signal(SIGPIPE, SIG_IGN);
	/* Stopped, we would keep neither the timeout nor a soft limit, while the guest ran on. */
	signal(SIGTSTP, SIG_IGN);
	if (start(run, &err) < 0)
		result->failure = err;
	while (run->machine)
		loop_run_once();
	result->wall_us = clock_monotonic_us() - started_us;

	bool confined = run->state == RUN_OVER && (result->has_status || result->exec_failed);
	if (confined)
		protections = run->isolation->protections;
	run_publish_done(&run->publish);
	if (run->isolation)
		gather_network_results(run);
	isolation_close(TAKE_PTR(run->isolation));
	name_slot_done(&run->slot);
	deliver_output(run);
	run_out_done(&run->out);
	run_result_explain(result, limits);
	run_review_conclude(TAKE_PTR(run->review), result);
	if (report_fd >= 0 &&
	    run_report_write(report_fd, result, limits, confined ? &protections : NULL, &err) < 0) {
		log_line("%s", err.text);
		return EXIT_HUTCH_FAILED;
	}
	return run_result_exit_code(result);
}

static int begin_learning(struct run *run, const char *path, struct error *err)
{
	struct policy *policy = &run->invocation.policy;

	run->learn_fd = invocation_open_output(&run->invocation, path, O_TRUNC, err);
	if (run->learn_fd < 0) {
		error_prefix(err, "--learn");
		return run->learn_fd;
	}
	policy->learns = true;
	return network_allow(&policy->network, SPAN("public:*"), NULL, err);
}

int run_main(char **args)
{
	static const char *report_path, *learn_path;
	static const struct own_option options[] = {
		{ "report", "FILE", "Write how the run ended, as JSON", &report_path },
		{ "learn", "FILE", "Allow all public hosts, and write a policy of those used",
		  &learn_path },
		{ 0 },
	};
	static const struct syntax syntax = {
		POLICY_FOR_RUN,
		"hutch run [POLICY FLAGS] [--report FILE] -- CMD [ARG...]",
		"By default the command has no network, and sees only the system's programs, your\n"
		"toolchains and, read-only, the current folder.",
		options,
	};
	struct run *run = &the_run;
	AUTO_CLOSE int report_fd = -1;
	struct error err;
	int r = invocation_parse(&run->invocation, &syntax, args, &err);

	if (r == 0 && !run->invocation.command[0])
		r = error_set(&err, -EINVAL, "no command to run; usage: %s", syntax.usage);
	if (r == 0 && report_path &&
	    (report_fd = invocation_open_output(&run->invocation, report_path, O_TRUNC, &err)) <
	            0) {
		r = report_fd;
		error_prefix(&err, "--report");
	}
	run->learn_fd = -1;
	if (r == 0 && learn_path)
		r = begin_learning(run, learn_path, &err);
	if (r == 0)
		invocation_warn_of_credentials(&run->invocation);
	if (r < 0)
		log_line("%s", err.text);

	int code = r < 0 ? EXIT_HUTCH_FAILED : r > 0 ? 0 : execute(run, report_fd);
	json_decref(run->result.blocked);
	json_decref(run->result.findings);
	json_decref(run->result.review);
	fd_close(&run->learn_fd);
	invocation_done(&run->invocation);
	return code;
}
