#include "base/alloc.h"
#include "policy/quantity.h"
#include "sandbox/call_kind.h"
#include "sandbox/shared.h"

#define DEFAULT_USER "user"
#define LISTED_MAX (16 * MIB)

static void call_free(struct call *call)
{
	if (call->sandbox)
		call->sandbox->call_count--;
	stream_close(call->stream);
	timer_stop(&call->answer_due);
	timer_stop(&call->timeout);
	list_remove(&call->measuring.link);
	buf_done(&call->gathered);
	free(call->path);
	free(call);
}

char *call_describe_limit(const struct sandbox *sandbox, enum limit limit)
{
	return xformat("stopped by the sandbox's %s limit (%s); raise it with `hutch serve --%s`",
	               limit_name(limit), limit_format(limit, sandbox->info.limits.of[limit]).text,
	               limit_name(limit));
}

static void conclude(struct call *call, enum limit limit)
{
	AUTO_FREE char *limit_hit =
		limit == LIMIT_COUNT ? NULL : call_describe_limit(call->sandbox, limit);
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

/* Where the limit is the size of a disk, a file call cannot tell it from a full /dev/shm. */
static void suggest_disk_limit(const struct sandbox *sandbox, struct error *err)
{
	if (err->code == -ENOSPC && sandbox && sandbox->protections &&
	    sandbox->protections->limits[LIMIT_DISK].hard)
		error_append(err,
		             "; if that is the disk limit (%s), raise it with `hutch serve --disk`",
		             limit_format(LIMIT_DISK, sandbox->info.limits.of[LIMIT_DISK]).text);
}

static int on_done(struct call *call, struct span fields)
{
	struct call_end *end = &call->end;
	uint64_t status = field_number(fields, FIELD_STATUS, UNLIMITED);
	bool runs_code = call->kind->runs_code;

	field_error(fields, &end->error);
	suggest_disk_limit(call->sandbox, &end->error);
	end->failure = classify(call, fields);
	end->has_status = status != UNLIMITED;
	end->status = end->has_status ? (int)(status & 0xffff) : 0;
	if (call->kind->done && call->kind->done(call, fields) < 0)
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
	} else if ((call->sandbox && end->error.code == -EFBIG) ||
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

bool call_count_entry(struct call *call, struct span fields)
{
	call->listed += fields.len + KIB;
	return call->listed <= LISTED_MAX;
}

void call_pass_output(struct call *call, const struct frame *frame)
{
	static const enum call_stream streams[FRAME_SPAWN] = {
		[FRAME_DATA] = CALL_STDOUT,
		[FRAME_STDERR] = CALL_STDERR,
		[FRAME_EVENT] = CALL_EVENTS,
		[FRAME_TERMINAL] = CALL_TERMINAL,
	};

	if (call->ops && !call->timed_out)
		call->ops->output(call->owner, streams[frame->type], frame->body);
}

static int on_frame(void *owner, struct frame *frame)
{
	struct call *call = owner;

	if (!call->timed_out && frame->type != FRAME_ENTRY)
		timer_stop(&call->answer_due);
	if (frame->type == FRAME_DONE)
		return on_done(call, frame->body);
	return call->kind->frame ? call->kind->frame(call, frame) : -EPROTO;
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
	const struct sandbox *sandbox = call->sandbox;

	call->stream = NULL;
	call->end = (struct call_end){ .failure = sandbox ? CALL_SANDBOX_GONE : CALL_FAILED };
	if (!sandbox)
		error_format(&call->end.error, -EPIPE, false, "the volume's helper has ended");
	else if (sandbox->failure.code == KUBE_UNAVAILABLE)
		call->end = (struct call_end){ .failure = CALL_FAILED, .error = sandbox->failure };
	else
		error_format(&call->end.error, -ESHUTDOWN, false, "%s",
		             sandbox->failure.code ? sandbox->failure.text
		                                   : "the sandbox was killed or reached its end of "
		                                     "life, or was paused");
	conclude(call, LIMIT_COUNT);
}

static void on_no_answer(struct timer *timer)
{
	struct call *call = CONTAINER_OF(timer, struct call, answer_due);

	if (clock_monotonic_ms() < call->sandbox->excused_until_ms)
		call_expect_answer(call);
	else if (call->sandbox->stored)
		shared_lose_channel(call->sandbox,
		                    call->sandbox->machine->trouble ?: "its agent does not answer");
	else
		sandbox_abort(call->sandbox, "its agent stopped answering");
}

void call_expect_answer(struct call *call)
{
	if (call->sandbox)
		timer_start(&call->answer_due, sandbox_allow_ms(call->sandbox, ANSWER_WITHIN_MS),
		            on_no_answer);
}

/* Older SDKs always name "user", so where there is none that means the template's own. */
static void add_user(struct buf *fields, const struct sandbox *sandbox, const char *user)
{
	const struct guest_defaults *defaults = sandbox->machine->defaults;

	/* Such a pod's one id could not even enter root's home. */
	if (sandbox->protections->pod && !sandbox->protections->multiuser && user &&
	    strcmp(user, "root") == 0)
		user = NULL;
	if (defaults && (!user || (!defaults->has_e2b_user && strcmp(user, DEFAULT_USER) == 0)))
		field_add_text(fields, FIELD_IMAGE_USER, defaults->user);
	else if (defaults && strcmp(user, "root") == 0)
		field_add_text(fields, FIELD_IMAGE_USER, user);
	else
		field_add_text(fields, FIELD_USER, user ?: DEFAULT_USER);
}

int call_begin(const struct call_target *target, const struct call_kind *kind, struct buf *fields,
               struct error *err)
{
	static const struct stream_ops ops = { on_frame, on_drained, on_lost };
	struct sandbox *sandbox = target->sandbox;

	if (sandbox)
		add_user(fields, sandbox, target->user);
	if (buf_len(fields) > FRAME_REQUEST_MAX)
		return error_set(err, -E2BIG, "the command and its variables are larger than 4M");

	AUTO_FREE struct call *call = NEW(struct call);
	/* The calls that we make for ourselves have no owner, and get the streams that are left. */
	if (!sandbox || sandbox->call_count < CALLS_MAX || !target->ops)
		call->stream =
			stream_open(sandbox ? sandbox->channel : target->channel, kind->request,
		                    buf_span(fields), target->fds, &ops, call);
	if (!call->stream)
		return error_set(
			err, -EBUSY,
			"%d calls are under way in this sandbox, which is the most; wait for "
			"some to end",
			CALLS_MAX);
	if (sandbox) {
		sandbox->call_count++;
		call->usage_before = sandbox->usage;
	}
	call->sandbox = sandbox;
	call->kind = kind;
	call->ops = target->ops;
	call->owner = target->owner;
	if (!kind->may_stay_silent)
		call_expect_answer(call);
	*target->out = TAKE_PTR(call);
	return 0;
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

static void on_deadline(struct timer *timer)
{
	struct call *call = CONTAINER_OF(timer, struct call, timeout);

	call->end = (struct call_end){ .failure = CALL_TIMED_OUT };
	error_format(&call->end.error, -ETIMEDOUT, false, "the call ran past its timeout");
	conclude(call, LIMIT_COUNT);
}

void call_set_deadline(struct call *call, uint64_t timeout_ms)
{
	if (timeout_ms != UNLIMITED)
		timer_start(&call->timeout, timeout_ms, on_deadline);
}

void call_note_failure(struct call *call)
{
	call->raised = true;
}

void call_abandon(struct call *call)
{
	if (call)
		call_free(call);
}
