#include "cli/run_setup.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "base/program.h"
#include "channel/channel.h"
#include "cli/run_setting.h"

struct phase {
	const struct invocation *invocation;
	struct isolation *isolation;
	struct run_result *result;
	struct machine *machine;
	struct channel *channel;
	struct timer deadline;
	bool is_over;
	struct error failure;
};

static void conclude(struct phase *phase)
{
	if (!TAKE(phase->is_over, true))
		machine_measure(phase->machine, true);
}

static int on_frame(void *owner, struct frame *frame)
{
	struct phase *phase = owner;
	int status = (int)(field_number(frame->body, FIELD_STATUS, SIGKILL) & 0xffff);

	/* stdout is the real command's. */
	if (frame_is_data(frame->type))
		fd_write_all(STDERR_FILENO, frame->body);
	if (frame->type != FRAME_DONE || phase->is_over)
		return 0;
	if (field_error(frame->body, &phase->failure) < 0)
		error_prefix(&phase->failure, "--setup");
	else if (status != 0)
		error_format(&phase->failure, -ECANCELED, false,
		             "the --setup command exited with %d, so the command was not run",
		             program_exit_code(status));
	conclude(phase);
	return 0;
}

static void on_lost(void *owner)
{
	struct phase *phase = owner;

	if (!phase->is_over)
		error_format(&phase->failure, -EPIPE, false,
		             "the --setup sandbox ended unexpectedly");
	phase->is_over = true;
	machine_stop(phase->machine);
}

static void on_channel_failed(void *owner, const struct error *err)
{
	channel_free(TAKE_PTR(((struct phase *)owner)->channel));
}

static void on_connected(void *owner, int channel_fd)
{
	static const struct channel_ops channel_ops = { .failed = on_channel_failed };
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	struct phase *phase = owner;
	AUTO_BUF struct buf fields = { 0 };
	AUTO_STRV struct strv env = { 0 };

	run_setting_build_env(phase->invocation, phase->isolation, true, &env);
	field_add_text(&fields, FIELD_ARG, "/bin/sh");
	field_add_text(&fields, FIELD_ARG, "-c");
	field_add_text(&fields, FIELD_ARG, phase->invocation->policy.setup.command);
	field_add_list(&fields, FIELD_ENV, &env);
	field_add_text(&fields, FIELD_CWD, env_get(&env, "HOME"));
	field_add_number(&fields, FIELD_FLAGS, SPAWN_SOLE);
	phase->channel = channel_new(channel_fd, &channel_ops, phase);
	stream_open(phase->channel, FRAME_SPAWN, buf_span(&fields), NULL, &ops, phase);
}

static void end_for(struct phase *phase, enum limit limit)
{
	phase->result->ended_by = limit;
	error_format(&phase->failure, -ECANCELED, false, "the --setup command did not finish");
	phase->is_over = true;
	machine_stop(phase->machine);
}

static void on_measured(void *owner, const struct usage *usage)
{
	struct phase *phase = owner;

	phase->result->usage = *usage;
	if (phase->is_over)
		machine_stop(phase->machine);
	else if (usage->stuck != LIMIT_COUNT)
		end_for(phase, usage->stuck);
}

static void on_deadline(struct timer *timer)
{
	end_for(CONTAINER_OF(timer, struct phase, deadline), LIMIT_TIMEOUT);
}

static void on_stopped(void *owner, const struct error *err)
{
	struct phase *phase = owner;

	channel_free(TAKE_PTR(phase->channel));
	if (err)
		phase->failure = *err;
}

static void on_removed(void *owner)
{
	((struct phase *)owner)->machine = NULL;
}

int run_setup(const struct invocation *invocation, struct isolation *isolation, const char *id,
              struct run_result *result, struct error *err)
{
	static const struct machine_events events = { on_connected, on_measured, on_stopped,
		                                      on_removed };
	const struct limits *limits = &invocation->policy.limits;
	struct phase phase = { invocation, isolation, result };
	const struct machine_spec spec = { id, *limits, &events, &phase, .is_setup = true };
	int r = machine_start(isolation, &spec, &phase.machine, err);

	if (r < 0)
		return r;
	if (limits->of[LIMIT_TIMEOUT] != UNLIMITED)
		timer_start(&phase.deadline, limits->of[LIMIT_TIMEOUT], on_deadline);
	while (phase.machine)
		loop_run_once();
	timer_stop(&phase.deadline);
	/* Its last connections too must be closed before the data appears. */
	egress_settle(isolation->egress);
	if (phase.failure.code)
		*err = phase.failure;
	return phase.failure.code;
}
