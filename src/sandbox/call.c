#include "sandbox/call.h"

#include <signal.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "policy/quantity.h"
#include "sandbox/internal.h"

#define DEFAULT_USER "user"
#define DEFAULT_CONTEXT "python"
/* For an agent that has been asked for something that takes no time. */
#define ANSWER_WITHIN_MS 60000
#define LISTED_MAX (16 * MIB)

struct call {
	struct sandbox *sandbox;
	struct stream *stream; /* NULL once the agent has had its last word */
	uint8_t request;
	const struct call_ops *ops; /* NULL once abandoned */
	void *owner;
	struct usage usage_before;
	struct timer answer_due, timeout;
	struct sandbox_waiter measuring;
	uint32_t pid;
	size_t listed;
	bool timed_out, kernel_asked_for, raised;
	struct call_end end;
	char *path;
};

static void call_free(struct call *call)
{
	call->sandbox->call_count--;
	stream_close(call->stream);
	timer_stop(&call->answer_due);
	timer_stop(&call->timeout);
	list_remove(&call->measuring.link);
	free(call->path);
	free(call);
}

static char *describe_limit(const struct sandbox *sandbox, enum limit limit)
{
	return xformat("stopped by the sandbox's %s limit (%s); raise it with `hutch serve --%s`",
	               limit_name(limit), limit_format(limit, sandbox->info.limits.of[limit]).text,
	               limit_name(limit));
}

static void conclude(struct call *call, enum limit limit)
{
	AUTO_FREE char *limit_hit =
		limit == LIMIT_COUNT ? NULL : describe_limit(call->sandbox, limit);
	AUTO_FREE char *path = TAKE_PTR(call->path);
	const struct call_ops *ops = call->ops;
	struct call_end end = call->end;
	void *owner = call->owner;

	end.limit_hit = limit_hit;
	end.path = path;
	call_free(call);
	if (ops)
		ops->ended(owner, &end);
}

static void on_measured(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                        const struct error *err)
{
	struct call *call = CONTAINER_OF(waiter, struct call, measuring);

	conclude(call, call->end.error.code == -EFBIG
	                       ? LIMIT_DISK
	                       : usage_new_hit(&call->usage_before, &sandbox->usage));
}

static enum call_failure classify(const struct call *call, struct span fields)
{
	int code = call->end.error.code;

	if (code == -ESRCH)
		return CALL_NO_SUCH_USER;
	if (field_number(fields, FIELD_STAGE, 0) == STAGE_CWD)
		return CALL_BAD_CWD;
	return code < 0 ? CALL_FAILED : CALL_SUCCEEDED;
}

static int on_done(struct call *call, struct span fields)
{
	struct call_end *end = &call->end;
	uint64_t status = field_number(fields, FIELD_STATUS, UNLIMITED);
	bool runs_code = call->request == FRAME_SPAWN || call->request == FRAME_EXECUTE;

	field_error(fields, &end->error);
	end->failure = classify(call, fields);
	end->has_status = status != UNLIMITED;
	end->status = end->has_status ? (int)(status & 0xffff) : 0;
	if (call->request == FRAME_SPAWN && !end->failure && (!call->pid || !end->has_status))
		return -EPROTO;
	call->path = field_text(fields, FIELD_PATH);
	stream_close(TAKE_PTR(call->stream));
	timer_stop(&call->timeout);
	timer_stop(&call->answer_due);

	if (call->timed_out) {
		end->failure = CALL_TIMED_OUT;
		error_format(
			&end->error, -ETIMEDOUT, false,
			"the command ran past its timeout, and was ended with all that it started");
	} else if (end->error.code == -EFBIG ||
	           (runs_code &&
	            (end->status != 0 || end->failure == CALL_FAILED || call->raised))) {
		/*
		 * Whether a limit did it is for the host to say, not the agent. And a full disk
		 * ends what is running when it is found, which must not be the client's next
		 * command.
		 */
		call->measuring.done = on_measured;
		sandbox_measure(call->sandbox, &call->measuring);
		return 0;
	}
	if (runs_code)
		sandbox_measure(call->sandbox,
		                NULL); /* so that the next is not blamed for this one */
	conclude(call, LIMIT_COUNT);
	return 0;
}

static int on_started(struct call *call, struct span fields)
{
	uint64_t pid = field_number(fields, FIELD_PID, 0);

	if (call->request != FRAME_SPAWN || call->pid || pid == 0 || pid > INT32_MAX)
		return -EPROTO;
	call->pid = (uint32_t)pid;
	if (call->ops && call->ops->started)
		call->ops->started(call->owner, call->pid);
	return 0;
}

static int on_entry(struct call *call, struct span fields)
{
	struct process_entry entry = { .pid = field_number(fields, FIELD_PID, 0) & INT32_MAX };

	/* An entry is not sent against credit, so the total is capped here. */
	call->listed += fields.len + KIB;
	if (call->request != FRAME_LIST)
		return -EPROTO;
	if (call->listed > LISTED_MAX)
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

static int on_output(struct call *call, const struct frame *frame)
{
	bool allowed = call->request == FRAME_EXECUTE ||
	               (call->request == FRAME_READ_FILE && frame->type == FRAME_DATA) ||
	               (call->request == FRAME_SPAWN && call->pid && frame->type != FRAME_EVENT);

	if (!allowed)
		return -EPROTO;
	if (call->ops && !call->timed_out)
		call->ops->output(call->owner,
		                  frame->type == FRAME_DATA     ? CALL_STDOUT
		                  : frame->type == FRAME_STDERR ? CALL_STDERR
		                                                : CALL_EVENTS,
		                  frame->body);
	return 0;
}

static int on_kernel_wanted(struct call *call, struct frame *frame)
{
	struct machine *machine = call->sandbox->machine;

	if (call->request != FRAME_EXECUTE || frame->fds.count != 1)
		return -EPROTO;
	/* One for each cell at most, or an agent could keep the warm process forking. */
	if (!TAKE(call->kernel_asked_for, true) && machine->isolation->ops->fork_kernel)
		machine->isolation->ops->fork_kernel(machine, fds_shift(&frame->fds));
	return 0;
}

static int on_frame(void *owner, struct frame *frame)
{
	struct call *call = owner;

	if (!call->timed_out && frame->type != FRAME_ENTRY)
		timer_stop(&call->answer_due);
	switch (frame->type) {
	case FRAME_DONE:
		return on_done(call, frame->body);
	case FRAME_STARTED:
		return on_started(call, frame->body);
	case FRAME_ENTRY:
		return on_entry(call, frame->body);
	case FRAME_KERNEL_WANTED:
		return on_kernel_wanted(call, frame);
	case FRAME_DATA:
	case FRAME_STDERR:
	case FRAME_EVENT:
		return on_output(call, frame);
	default:
		return -EPROTO;
	}
}

static void on_drained(void *owner)
{
	struct call *call = owner;

	if (call->ops && call->ops->drained)
		call->ops->drained(call->owner);
}

static void on_lost(void *owner)
{
	struct call *call = owner;
	const struct error *failure = &call->sandbox->failure;

	call->stream = NULL;
	call->end = (struct call_end){ .failure = CALL_SANDBOX_GONE };
	error_format(&call->end.error, -ESHUTDOWN, false, "%s",
	             failure->code ? failure->text : "it was killed, or reached its timeout");
	conclude(call, LIMIT_COUNT);
}

static void on_no_answer(struct timer *timer)
{
	sandbox_abort(CONTAINER_OF(timer, struct call, answer_due)->sandbox,
	              "its agent stopped answering");
}

/* Older SDKs always name "user", so where there is none that means the template's own. */
static void add_user(struct buf *fields, const struct guest_defaults *defaults, const char *user)
{
	if (defaults && (!user || (!defaults->has_e2b_user && strcmp(user, DEFAULT_USER) == 0)))
		field_add_text(fields, FIELD_IMAGE_USER, defaults->user);
	else if (defaults && strcmp(user, "root") == 0)
		field_add_text(fields, FIELD_IMAGE_USER, user);
	else
		field_add_text(fields, FIELD_USER, user ?: DEFAULT_USER);
}

static int begin(const struct call_target *target, uint8_t request, struct buf *fields,
                 struct error *err)
{
	static const struct stream_ops ops = { on_frame, on_drained, on_lost };
	struct sandbox *sandbox = target->sandbox;

	add_user(fields, sandbox->machine->defaults, target->user);
	if (buf_len(fields) > FRAME_REQUEST_MAX)
		return error_set(err, -E2BIG, "the command and its variables are larger than 4M");

	AUTO_FREE struct call *call = NEW(struct call);
	/* The calls that we make for ourselves have no owner, and get the streams that are left. */
	if (sandbox->call_count < CALLS_MAX || !target->ops)
		call->stream =
			stream_open(sandbox->channel, request, buf_span(fields), NULL, &ops, call);
	if (!call->stream)
		return error_set(
			err, -EBUSY,
			"%d calls are under way in this sandbox, which is the most; wait for "
			"some to end",
			CALLS_MAX);
	sandbox->call_count++;
	call->sandbox = sandbox;
	call->request = request;
	call->ops = target->ops;
	call->owner = target->owner;
	call->usage_before = sandbox->usage;
	if (request != FRAME_WRITE_FILE && request != FRAME_EXECUTE)
		timer_start(&call->answer_due, ANSWER_WITHIN_MS, on_no_answer);
	*target->out = TAKE_PTR(call);
	return 0;
}

int call_signal(const struct call_target *target, const char *tag, uint32_t pid, int signal,
                struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_text(&fields, FIELD_TAG, tag);
	field_add_number(&fields, FIELD_PID, pid);
	field_add_number(&fields, FIELD_SIGNAL, (uint64_t)signal);
	return begin(target, FRAME_SIGNAL, &fields, err);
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
	timer_start(&call->answer_due, ANSWER_WITHIN_MS, on_no_answer);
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

	int r = begin(target, FRAME_SPAWN, &fields, err);
	if (r == 0 && spec->timeout_ms != UNLIMITED)
		timer_start(&(*target->out)->timeout, spec->timeout_ms, on_timeout);
	return r;
}

int call_list_commands(const struct call_target *target, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	return begin(target, FRAME_LIST, &fields, err);
}

int call_read_file(const struct call_target *target, const char *path, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_text(&fields, FIELD_PATH, path);
	return begin(target, FRAME_READ_FILE, &fields, err);
}

int call_write_file(const struct call_target *target, const char *path, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	if (target->sandbox->usage.disk_full) {
		AUTO_FREE char *words = describe_limit(target->sandbox, LIMIT_DISK);

		return error_set(err, -ENOSPC, "cannot write %s: %s", path, words);
	}
	field_add_text(&fields, FIELD_PATH, path);
	return begin(target, FRAME_WRITE_FILE, &fields, err);
}

int call_python(const struct call_target *target, struct span request, struct error *err)
{
	const struct isolation *isolation = target->sandbox->fleet->isolation;
	const struct guest_defaults *defaults = target->sandbox->machine->defaults;
	const struct strv *argv = defaults ? &defaults->python_argv : &isolation->python_argv;
	AUTO_BUF struct buf fields = { 0 };

	if (argv->count == 0)
		return error_set(
			err, -ENOENT,
			"the host has no /usr/bin/python3; install python3, and restart the "
			"server");
	field_add_text(&fields, FIELD_ID, DEFAULT_CONTEXT);
	field_add_list(&fields, FIELD_ARG, argv);
	field_add_text(&fields, FIELD_CWD, defaults ? defaults->workdir : NULL);
	field_add_list(&fields, FIELD_ENV, &target->sandbox->env);
	field_add_number(&fields, FIELD_FLAGS, isolation->ops->fork_kernel ? SPAWN_WARM : 0);

	int r = begin(target, FRAME_EXECUTE, &fields, err);
	if (r == 0) {
		call_send(*target->out, request);
		call_send_end(*target->out);
	}
	return r;
}

void call_send(struct call *call, struct span bytes)
{
	if (call->stream)
		stream_send(call->stream, FRAME_DATA, bytes);
}

void call_send_end(struct call *call)
{
	if (call->stream)
		stream_send(call->stream, FRAME_END, SPAN(""));
}

bool call_congested(const struct call *call)
{
	return call->stream && stream_congested(call->stream);
}

void call_pause_output(struct call *call, bool paused)
{
	if (call->stream)
		stream_pause(call->stream, paused && !call->timed_out);
}

void call_note_failure(struct call *call)
{
	call->raised = true;
}

void call_abandon(struct call *call)
{
	if (!call)
		return;
	if (!timer_active(&call->timeout)) {
		call_free(call);
		return;
	}
	call->ops = NULL;
	call_pause_output(call, false);
}
