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
#include "cli/run_import.h"
#include "cli/run_job.h"
#include "cli/run_name.h"
#include "cli/run_out.h"
#include "cli/run_publish.h"
#include "cli/run_result.h"
#include "cli/run_review.h"
#include "cli/run_setting.h"
#include "cli/run_setup.h"
#include "cli/suspend.h"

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
	struct run_job job;
	int late_signal; /* it came when the sandbox was ending anyway */
	struct watch signals;
	struct timer deadline;
	struct run_out out;
	struct run_publish publish;
	struct run_review *review;
	struct run_name name;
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
	run_job_leave(&run->job);
	run_name_close(&run->name);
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

static void on_ended(struct run_job *job)
{
	wind_down(CONTAINER_OF(job, struct run, job));
}

static void on_insisted(struct run_job *job)
{
	end_early(CONTAINER_OF(job, struct run, job), LIMIT_COUNT, SIGKILL);
}

/* Stopped, we keep neither a soft limit nor the watch on the project, so no guest may run. */
static int on_hold(struct run_job *job, bool held)
{
	struct run *run = CONTAINER_OF(job, struct run, job);
	const struct isolation_ops *ops = run->isolation->ops;

	if (!held && job->deadline_ms && clock_monotonic_ms() >= job->deadline_ms) {
		end_early(run, LIMIT_TIMEOUT, SIGKILL);
		return 0;
	}
	return ops->freeze ? ops->freeze(run->machine, held) : -ENOTSUP;
}

static void close_channel(struct run *run)
{
	run_name_close(&run->name);
	run_publish_done(&run->publish);
	channel_free(TAKE_PTR(run->channel));
}

static void on_channel_failed(void *owner, const struct error *err)
{
	struct run *run = owner;

	if (run->state == RUN_COPYING && err->code != -EPIPE)
		log_line("%s", err->text);
	close_channel(run);
	if (run->state == RUN_RUNNING)
		run->result.failure = *err;
	wind_down(run);
}

static void on_connected(void *owner, int channel_fd)
{
	static const struct channel_ops channel_ops = { .failed = on_channel_failed };
	struct run *run = owner;
	AUTO_BUF struct buf fields = { 0 };
	AUTO_STRV struct strv env = { 0 };

	run_setting_build_env(&run->invocation, run->isolation, false, &env);
	field_add_list(&fields, FIELD_ENV, &env);
	field_add_text(&fields, FIELD_CWD,
	               run_setting_start_folder(&run->invocation, run->isolation, run->cwd_shown));

	run->state = RUN_RUNNING;
	run->channel = channel_new(channel_fd, &channel_ops, run);
	run_publish_start(&run->publish, run->channel);
	run_name_open(&run->name, run->channel, buf_span(&fields), run->isolation->egress,
	              &run->publish);
	for (char **word = run->invocation.command; *word; word++)
		field_add_text(&fields, FIELD_ARG, *word);
	if (run_job_spawn(&run->job, run->channel, &fields, &run->result.failure) < 0)
		wind_down(run);
}

static void on_stopped(void *owner, const struct error *err)
{
	struct run *run = owner;
	struct run_result *result = &run->result;
	bool by_itself = run->state < RUN_COPYING;

	run->state = RUN_OVER;
	close_channel(run);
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
	bool ends = signal_asks_to_end(signal);

	if (run->state == RUN_RUNNING) {
		run_job_signal(&run->job, signal);
	} else if (ends && run->state == RUN_COPYING) {
		stop_machine(run);
	} else if (ends && run->state > RUN_RUNNING) {
		run->late_signal = signal;
	} else if (ends) {
		end_early(run, LIMIT_COUNT, signal);
	}
}

static int start(struct run *run, struct error *err)
{
	static const struct machine_events events = { on_connected, on_measured, on_stopped,
		                                      on_removed };
	static const struct run_job_ops job_ops = { on_ended, on_insisted, on_hold };
	const struct policy *policy = &run->invocation.policy;
	struct machine_spec spec = { run->id, policy->limits, &events, run };
	uint64_t timeout_ms = policy->limits.of[LIMIT_TIMEOUT], started_ms = clock_monotonic_ms();
	int r = loop_init();

	snprintf(run->id, sizeof(run->id), "run-%d", getpid());
	if (r < 0)
		return error_sys(err, r, "cannot start the event loop");
	if ((r = run_setting_show_cwd(&run->invocation, &run->cwd_shown, err)) < 0 ||
	    (r = run_name_claim(&run->name, &run->invocation, err)) < 0 ||
	    (r = run_review_begin(&run->invocation, &run->review, err)) < 0 ||
	    (r = isolation_open_for_run(policy, &run->isolation, err)) < 0 ||
	    (r = run_out_init(&run->out, &run->invocation, err)) < 0 ||
	    (r = run_publish_init(&run->publish, policy, err)) < 0 ||
	    (policy->setup.command &&
	     (r = run_setup(&run->invocation, run->isolation, run->id, &run->result, err)) < 0))
		return r;
	if ((r = watch_signals(&run->signals, run_job_signals, on_signal)) < 0)
		return error_sys(err, r, "cannot watch for signals");
	if ((r = run_job_init(&run->job, &job_ops, &run->result, err)) < 0)
		return r;
	/* With a terminal the command has a supervisor, which is not one of its processes. */
	if (run->job.stdio.terminal.streams && spec.limits.of[LIMIT_PIDS] != UNLIMITED)
		spec.limits.of[LIMIT_PIDS]++;
	r = machine_start(run->isolation, &spec, &run->machine, err);
	if (r == 0 && timeout_ms != UNLIMITED) {
		run->job.deadline_ms = started_ms + MIN(timeout_ms, (uint64_t)INT64_MAX / 1000);
		timer_start(&run->deadline,
		            timeout_ms - MIN(clock_monotonic_ms() - started_ms, timeout_ms),
		            on_deadline);
	}
	return r;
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
	run_name_amend_cures(&run->name, run->result.blocked);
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
	suspend_prepare();
	/* We stop only once the sandbox is frozen. */
	signal(SIGTSTP, SIG_IGN);
	if (run_import_if_missing(&run->invocation.policy, &err) < 0 || start(run, &err) < 0)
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
	/* Its guard must be gone before we can leave our cgroup. */
	terminal_release(&run->job.stdio.terminal);
	isolation_close(TAKE_PTR(run->isolation));
	run_name_done(&run->name);
	run_job_finish(&run->job, run->late_signal);
	result->output_lost |= run->out.failed;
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
	static struct run the_run;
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
	run_job_share_interrupt(&run->job);
	return code;
}
