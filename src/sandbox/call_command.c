#include "sandbox/call_command.h"

#include <signal.h>

#include "base/alloc.h"
#include "sandbox/call_kind.h"

/* About what one argument or variable takes in a listing, beyond its text. */
#define FIELD_COST 64

static int on_started(struct call *call, struct span fields)
{
	uint64_t pid = field_number(fields, FIELD_PID, 0);

	if (call->pid || pid == 0 || pid > INT32_MAX)
		return -EPROTO;
	call->pid = (uint32_t)pid;
	if (call->ops && call->ops->started)
		call->ops->started(call->owner, call->pid);
	return 0;
}

static int on_command_frame(struct call *call, struct frame *frame)
{
	if (frame->type == FRAME_STARTED)
		return on_started(call, frame->body);
	if (!call->pid || (frame->type != FRAME_DATA && frame->type != FRAME_STDERR &&
	                   frame->type != FRAME_TERMINAL))
		return -EPROTO;
	call_pass_output(call, frame);
	return 0;
}

static int on_command_done(struct call *call, struct span fields)
{
	return !call->end.failure && (!call->pid || !call->end.has_status) ? -EPROTO : 0;
}

static int on_spawn_done(struct call *call, struct span fields)
{
	call->timed_out |= field_number(fields, FIELD_TIMED_OUT, 0) != 0;
	return on_command_done(call, fields);
}

static void pass_entry(struct call *call, struct span fields, struct span more)
{
	struct process_entry entry = { .pid = field_number(fields, FIELD_PID, 0) & INT32_MAX,
		                       .cwd = field_text(more, FIELD_CWD),
		                       .tag = field_text(more, FIELD_TAG) };

	field_list(more, FIELD_ARG, &entry.argv);
	field_list(more, FIELD_ENV, &entry.env);
	call->ops->process(call->owner, &entry);
	strv_done(&entry.argv);
	strv_done(&entry.env);
	free(entry.cwd);
	free(entry.tag);
}

static int on_list_frame(struct call *call, struct frame *frame)
{
	if (frame->type != FRAME_ENTRY && frame->type != FRAME_EVENT)
		return -EPROTO;
	if (!call_count_entry(call, frame->body))
		return 0;
	if (frame->type == FRAME_EVENT) {
		buf_add(&call->gathered, frame->body);
		call_expect_answer(call);
		return 0;
	}
	struct span rest = buf_span(&call->gathered), value;
	for (uint8_t tag; field_take(&rest, &tag, &value);)
		call->listed += FIELD_COST;
	if (call_count_entry(call, SPAN("")))
		pass_entry(call, frame->body, buf_span(&call->gathered));
	buf_done(&call->gathered);
	return 0;
}

static int on_list_done(struct call *call, struct span fields)
{
	if (!call_count_entry(call, fields)) {
		call->end.failure = CALL_FAILED;
		error_format(&call->end.error, -E2BIG, false,
		             "the list of commands is larger than 16M; end some of them");
	}
	return 0;
}

static int on_input_frame(struct call *call, struct frame *frame)
{
	return frame->type == FRAME_STARTED ? 0 : -EPROTO;
}

static const struct call_kind spawning = { FRAME_SPAWN, .runs_code = true,
	                                   .frame = on_command_frame, .done = on_spawn_done };
static const struct call_kind attaching = { FRAME_ATTACH, .runs_code = true,
	                                    .frame = on_command_frame, .done = on_command_done };
static const struct call_kind feeding = { FRAME_INPUT, .frame = on_input_frame };
static const struct call_kind resizing = { FRAME_RESIZE };
static const struct call_kind signalling = { FRAME_SIGNAL };
static const struct call_kind listing = { FRAME_LIST, .frame = on_list_frame,
	                                  .done = on_list_done };

static int begin_on(const struct call_target *target, const struct call_kind *kind,
                    struct command_selector which, struct buf *fields, struct error *err)
{
	field_add_text(fields, FIELD_TAG, which.tag);
	field_add_number(fields, FIELD_PID, which.pid);
	return call_begin(target, kind, fields, err);
}

int call_attach(const struct call_target *target, struct command_selector which, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	return begin_on(target, &attaching, which, &fields, err);
}

int call_signal(const struct call_target *target, struct command_selector which, int signal,
                struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_SIGNAL, (uint64_t)signal);
	return begin_on(target, &signalling, which, &fields, err);
}

static void add_size(struct buf *fields, struct terminal_size size)
{
	field_add_number(fields, FIELD_ROWS, size.rows);
	field_add_number(fields, FIELD_COLUMNS, size.columns);
}

int call_resize(const struct call_target *target, struct command_selector which,
                struct terminal_size size, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	add_size(&fields, size);
	return begin_on(target, &resizing, which, &fields, err);
}

int call_input(const struct call_target *target, struct command_selector which, unsigned flags,
               struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	if (!(flags & INPUT_CLOSE) && channel_backlog(target->sandbox->channel) > INPUT_WAITING_MAX)
		return error_set(err, -EBUSY,
		                 "more than %lluM of input is waiting in this sandbox; let its "
		                 "commands read that first",
		                 INPUT_WAITING_MAX / MIB);
	field_add_number(&fields, FIELD_FLAGS, flags);
	return begin_on(target, &feeding, which, &fields, err);
}

void call_send_input(struct call *call, bool to_terminal, struct span bytes)
{
	if (call->stream)
		stream_send(call->stream, to_terminal ? FRAME_TERMINAL : FRAME_DATA, bytes);
}

/* The agent keeps the same timeout, for when no call follows the command. */
static void on_timeout(struct timer *timer)
{
	struct call *call = CONTAINER_OF(timer, struct call, timeout), *killing;
	const struct call_target target = { .sandbox = call->sandbox, .out = &killing };
	const struct command_selector which = { .pid = call->pid };
	struct error err;

	if (!call->pid || call_signal(&target, which, SIGKILL, &err) < 0) {
		timer_start(timer, 10, on_timeout);
		return;
	}
	call->timed_out = true;
	stream_pause(call->stream, false);
	call_expect_answer(call);
}

int call_command(const struct call_target *target, const struct command_spec *spec,
                 struct error *err)
{
	const struct guest_defaults *defaults = target->sandbox->machine->defaults;
	AUTO_BUF struct buf fields = { 0 };

	field_add_list(&fields, FIELD_ARG, &spec->argv);
	field_add_list(&fields, FIELD_ENV, &target->sandbox->env);
	field_add_number(&fields, FIELD_INHERITED, target->sandbox->env.count);
	field_add_list(&fields, FIELD_ENV, &spec->env);
	field_add_text(&fields, FIELD_CWD,
	               defaults && !(spec->cwd && *spec->cwd) ? defaults->workdir : spec->cwd);
	field_add_number(&fields, FIELD_FLAGS,
	                 SPAWN_UNATTENDED | (defaults ? SPAWN_ANY_SHELL : 0) |
	                         (spec->has_stdin ? SPAWN_PIPED_IN : 0) |
	                         (spec->has_terminal ? SPAWN_RELAYED_TERMINAL : 0));
	field_add_number(&fields, FIELD_TIMEOUT_MS, spec->timeout_ms);
	if (spec->has_terminal)
		add_size(&fields, spec->size);
	field_add_text(&fields, FIELD_TAG, spec->tag);

	int r = call_begin(target, &spawning, &fields, err);
	if (r == 0 && spec->timeout_ms != UNLIMITED)
		timer_start(&(*target->out)->timeout, spec->timeout_ms, on_timeout);
	return r;
}

int call_list_commands(const struct call_target *target, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	return call_begin(target, &listing, &fields, err);
}
