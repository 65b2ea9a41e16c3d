#include "sandbox/call_command.h"

#include <signal.h>

#include "base/alloc.h"
#include "sandbox/call_kind.h"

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
	if (!call->pid || (frame->type != FRAME_DATA && frame->type != FRAME_STDERR))
		return -EPROTO;
	call_pass_output(call, frame);
	return 0;
}

static int on_command_done(struct call *call, struct span fields)
{
	return !call->end.failure && (!call->pid || !call->end.has_status) ? -EPROTO : 0;
}

static int on_list_frame(struct call *call, struct frame *frame)
{
	struct span fields = frame->body;
	struct process_entry entry = { .pid = field_number(fields, FIELD_PID, 0) & INT32_MAX };

	if (frame->type != FRAME_ENTRY)
		return -EPROTO;
	if (!call_count_entry(call, fields))
		return 0;
	entry.cwd = field_text(fields, FIELD_CWD);
	entry.tag = field_text(fields, FIELD_TAG);
	field_list(fields, FIELD_ARG, &entry.argv);
	call->ops->process(call->owner, &entry);
	strv_done(&entry.argv);
	free(entry.cwd);
	free(entry.tag);
	return 0;
}

static const struct call_kind spawning = { FRAME_SPAWN, .runs_code = true,
	                                   .frame = on_command_frame, .done = on_command_done };
static const struct call_kind signalling = { FRAME_SIGNAL };
static const struct call_kind listing = { FRAME_LIST, .frame = on_list_frame };

int call_signal(const struct call_target *target, const char *tag, uint32_t pid, int signal,
                struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_text(&fields, FIELD_TAG, tag);
	field_add_number(&fields, FIELD_PID, pid);
	field_add_number(&fields, FIELD_SIGNAL, (uint64_t)signal);
	return call_begin(target, &signalling, &fields, err);
}

static void on_timeout(struct timer *timer)
{
	struct call *call = CONTAINER_OF(timer, struct call, timeout), *killing;
	const struct call_target target = { .sandbox = call->sandbox, .out = &killing };
	struct error err;

	if (!call->pid || call_signal(&target, NULL, call->pid, SIGKILL, &err) < 0) {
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
	field_add_list(&fields, FIELD_ENV, &spec->env);
	field_add_text(&fields, FIELD_CWD,
	               defaults && !(spec->cwd && *spec->cwd) ? defaults->workdir : spec->cwd);
	field_add_number(&fields, FIELD_FLAGS, defaults ? SPAWN_ANY_SHELL : 0);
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
