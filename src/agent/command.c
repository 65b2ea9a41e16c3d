/*
 * The table of commands. Unless it is a job, one outlives the stream that started it, and the
 * channel too: its input, its terminal and its timeout are all kept here.
 */
#include "agent/audience.h"
#include "agent/children.h"
#include "agent/exits.h"
#include "agent/requests.h"
#include "agent/supervisor.h"
#include "agent/wiring.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/loop.h"

/* How long the end of a command waits for others that hold its pipes, as `> >(tee log)` does. */
#define STRAGGLER_WAIT_MS 50
/* And if a slow reader has kept them from writing until then. */
#define HELD_STRAGGLER_WAIT_MS 1000
/* A timeout is counted in steps, since the clock runs on in a frozen sandbox. A pause costs one. */
#define TIMEOUT_STEP_MS 500

struct command {
	struct list link;
	pid_t pid;
	bool is_job, needs_signals, is_doomed, has_exited;
	char *tag;
	struct buf description; /* fields, for a listing */
	struct wiring wiring;   /* its output is the audience's */
	struct audience *audience;
	struct supervisor supervisor; /* its pid is 0 for a sole command */
	struct child_watch child;
	struct timer timeout_step, straggler_wait;
	uint64_t time_left_ms;
	struct buf outcome;
};

static const struct error no_such_command = { -ENOENT, "no such command is running" };
static struct list commands = LIST_INIT(commands);

static void command_free(struct command *command)
{
	list_remove(&command->link);
	timer_stop(&command->straggler_wait);
	audience_end(command->audience, buf_span(&command->outcome));
	input_release(command->wiring.input);
	fd_close(&command->wiring.master_fd);
	fd_close(&command->wiring.slave_fd);
	buf_done(&command->description);
	buf_done(&command->outcome);
	free(command->tag);
	free(command);
}

static void conclude(void *owner)
{
	struct command *command = owner;

	exits_record(command->pid, command->tag, buf_span(&command->outcome));
	command_free(command);
}

static void on_stragglers_late(struct timer *timer)
{
	conclude(CONTAINER_OF(timer, struct command, straggler_wait));
}

static uint64_t microseconds(struct timeval time)
{
	return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

static void on_exited(struct child_watch *watch, int status, const struct rusage *usage)
{
	struct command *command = CONTAINER_OF(watch, struct command, child);
	struct output *output = command->wiring.output;

	if (command->supervisor.pid) {
		/* A supervisor that was itself killed leaves the command running. */
		if (status != 0)
			kill(-command->pid, SIGKILL);
		status = supervisor_finish(&command->supervisor);
	}
	command->has_exited = true;
	timer_stop(&command->timeout_step);
	input_release(TAKE_PTR(command->wiring.input));
	fd_close(&command->wiring.slave_fd);
	field_add_number(&command->outcome, FIELD_STATUS, (uint64_t)status);
	field_add_number(&command->outcome, FIELD_PEAK_MEMORY, (uint64_t)usage->ru_maxrss * KIB);
	field_add_number(&command->outcome, FIELD_CPU_US,
	                 microseconds(usage->ru_utime) + microseconds(usage->ru_stime));
	if (!output || output_await_end(output, conclude, command))
		conclude(command);
	else
		timer_start(&command->straggler_wait,
		            audience_hurry(command->audience) ? HELD_STRAGGLER_WAIT_MS
		                                              : STRAGGLER_WAIT_MS,
		            on_stragglers_late);
}

static void end_tree(struct command *command)
{
	command->is_doomed = true;
	if (command->supervisor.pid)
		supervisor_end_tree(&command->supervisor);
	else
		kill(-command->pid, SIGKILL);
}

static void count_down(struct timer *timer)
{
	struct command *command = CONTAINER_OF(timer, struct command, timeout_step);
	uint64_t step_ms = MIN(command->time_left_ms, TIMEOUT_STEP_MS);

	command->time_left_ms -= step_ms;
	if (step_ms > 0) {
		timer_start(timer, step_ms, count_down);
		return;
	}
	field_add_number(&command->outcome, FIELD_TIMED_OUT, 1);
	end_tree(command);
}

static void on_deserted(void *owner)
{
	struct command *command = owner;

	if (command->is_job && supervisor_lives(&command->supervisor))
		end_tree(command);
}

static void on_stopped(struct supervisor *supervisor, int signal)
{
	struct command *command = CONTAINER_OF(supervisor, struct command, supervisor);
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_SIGNAL, (uint64_t)signal);
	audience_notify(command->audience, FRAME_STOPPED, buf_span(&fields));
}

static void on_key_pressed(void *owner, int signal)
{
	supervisor_signal_foreground(&((struct command *)owner)->supervisor, signal);
}

static struct launch_result start(struct command *command, const struct launch *launch, bool sole)
{
	launch_mark_expendable(true);
	struct launch_result result =
		sole ? launch_run(launch)
		     : supervisor_start(&command->supervisor, launch, on_stopped);
	launch_mark_expendable(false);

	command->pid = result.pid;
	if (result.code == 0)
		child_watch_start(&command->child, sole ? result.pid : command->supervisor.pid,
		                  on_exited);
	return result;
}

static void describe(struct command *command, const struct launch *launch, struct span request)
{
	uint64_t inherited = field_number(request, FIELD_INHERITED, UNLIMITED), seen = 0;
	struct buf *out = &command->description;
	struct span value;

	field_add_text(out, FIELD_TAG, command->tag);
	field_add_text(out, FIELD_CWD, launch->cwd);
	field_add_list(out, FIELD_ARG, &launch->argv);
	for (uint8_t tag; field_take(&request, &tag, &value);)
		if (tag == FIELD_ENV && seen++ >= inherited)
			field_add(out, tag, value);
}

static void refuse(struct stream *stream, enum spawn_stage stage, const struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_error(&fields, err);
	field_add_number(&fields, FIELD_STAGE, stage);
	stream_finish(stream, buf_span(&fields));
}

/* Takes over `fd`, if there is one. */
static void send_pid(struct stream *stream, uint8_t frame_type, pid_t pid, int fd)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_PID, (uint64_t)pid);
	if (fd >= 0)
		stream_send_fd(stream, frame_type, buf_span(&fields), fd);
	else
		stream_send(stream, frame_type, buf_span(&fields));
}

static void command_spawn(struct stream *stream, struct frame *request)
{
	struct launch_result result = { .stage = STAGE_PREPARE };
	AUTO_LAUNCH struct launch launch;
	struct error err;

	if (launch_parse(&launch, request->body, &err) < 0) {
		refuse(stream, err.code == -ESRCH ? STAGE_USER : STAGE_PREPARE, &err);
		return;
	}
	uint64_t flags = field_number(request->body, FIELD_FLAGS, 0);
	struct command *command = NEW(struct command);
	command->is_job = launch.is_job = flags & SPAWN_JOB;
	launch.in_background = flags & SPAWN_BACKGROUND;
	result.code = wiring_open(&command->wiring, request, &launch);
	launch.needs_signals &= flags & SPAWN_RELAYED_TERMINAL && !(flags & SPAWN_SOLE);
	command->needs_signals = launch.needs_signals;
	if (command->needs_signals)
		input_catch_keys(command->wiring.input, launch.terminal_fd, on_key_pressed,
		                 command);
	command->audience = audience_new(command->wiring.output, flags & SPAWN_UNATTENDED,
	                                 on_deserted, command);
	if (result.code == 0)
		result = start(command, &launch, flags & SPAWN_SOLE);
	if (result.code < 0) {
		launch_explain(&launch, result, &err);
		refuse(stream, result.stage, &err);
		command_free(command);
		return;
	}
	command->tag = field_text(request->body, FIELD_TAG);
	describe(command, &launch, request->body);
	list_append(&commands, &command->link);
	command->time_left_ms = field_number(request->body, FIELD_TIMEOUT_MS, UNLIMITED);
	if (command->time_left_ms != UNLIMITED)
		count_down(&command->timeout_step);
	send_pid(stream, FRAME_STARTED, command->pid, TAKE_FD(command->wiring.master_fd));
	audience_admit(command->audience, stream);
}

/* Of several with one tag, the latest. */
static struct command *find(struct span request, bool even_if_exited)
{
	struct command *found = NULL;

	LIST_EACH(link, &commands) {
		struct command *command = CONTAINER_OF(link, struct command, link);

		if ((even_if_exited || !command->has_exited) &&
		    request_names(request, command->pid, command->tag))
			found = command;
	}
	return found;
}

static struct command *find_or_refuse(struct stream *stream, struct span request)
{
	struct command *command = find(request, false);

	if (!command)
		stream_fail(stream, &no_such_command);
	return command;
}

static void report_past_exit(struct stream *stream, struct span request)
{
	struct span outcome;
	pid_t pid = exits_find(request, &outcome);

	if (!pid) {
		stream_fail(stream, &no_such_command);
		return;
	}
	send_pid(stream, FRAME_STARTED, pid, -1);
	stream_finish(stream, outcome);
}

static void command_attach(struct stream *stream, struct frame *request)
{
	struct command *command = find(request->body, true);
	struct error err;

	if (!command) {
		report_past_exit(stream, request->body);
	} else if (audience_is_full(command->audience)) {
		error_format(&err, -EBUSY, false,
		             "this command has %d readers, which is the most; disconnect one",
		             READERS_MAX);
		stream_fail(stream, &err);
	} else {
		send_pid(stream, FRAME_STARTED, command->pid, -1);
		audience_admit(command->audience, stream);
	}
}

static void command_input(struct stream *stream, struct frame *request)
{
	struct command *command = find_or_refuse(stream, request->body);

	if (command)
		input_admit(command->wiring.input, stream,
		            field_number(request->body, FIELD_FLAGS, 0));
}

static void command_resize(struct stream *stream, struct frame *request)
{
	struct command *command = find_or_refuse(stream, request->body);

	if (!command)
		return;
	if (wiring_resize(command->wiring.slave_fd, request->body) < 0) {
		stream_fail(stream,
		            &(struct error){ -EPIPE, "the command has no terminal to resize" });
		return;
	}
	if (command->needs_signals)
		supervisor_signal_foreground(&command->supervisor, SIGWINCH);
	stream_finish(stream, SPAN(""));
}

static void command_signal(struct stream *stream, struct frame *request)
{
	struct command *command = find_or_refuse(stream, request->body);
	int signal = (int)field_number(request->body, FIELD_SIGNAL, SIGKILL);
	uint64_t flags = field_number(request->body, FIELD_FLAGS, 0);

	if (!command)
		return;
	if (signal == SIGKILL)
		end_tree(command);
	else if (flags & SPAWN_JOB && command->supervisor.pid && (signal == 0 || signal == SIGCONT))
		supervisor_move(&command->supervisor, flags & SPAWN_BACKGROUND, signal == SIGCONT);
	else if (flags & SPAWN_TO_FOREGROUND)
		supervisor_signal_foreground(&command->supervisor, signal);
	else
		kill(-command->pid, signal);
	stream_finish(stream, SPAN(""));
}

static void command_list(struct stream *stream, struct frame *request)
{
	LIST_EACH(link, &commands) {
		const struct command *command = CONTAINER_OF(link, struct command, link);

		if (command->is_doomed || command->has_exited)
			continue;
		/* A description may be larger than any frame of fields. */
		stream_send(stream, FRAME_EVENT, buf_span(&command->description));
		send_pid(stream, FRAME_ENTRY, command->pid, -1);
	}
	stream_finish(stream, SPAN(""));
}

const struct request_route command_requests[] = {
	{ FRAME_SPAWN, command_spawn },
	{ FRAME_ATTACH, command_attach },
	{ FRAME_INPUT, command_input },
	{ FRAME_RESIZE, command_resize },
	{ FRAME_SIGNAL, command_signal },
	{ FRAME_LIST, command_list },
	{ 0 },
};
