/* The calls of envd's process service that write to a command. */
#include "api/e2b/connect.h"
#include "api/e2b/process_request.h"
#include "base/alloc.h"

static void on_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	AUTO_BUF struct buf frames = { 0 };

	job->call = NULL;
	if (end->failure) {
		process_fail(job, end);
	} else if (job->dialect == DIALECT_RPC) {
		job_reply(job, 200, json_object());
	} else {
		connect_add_message(&frames, SPAN("{}"));
		connect_add_end(&frames, NULL);
		job_stream(job, CONNECT_STREAM_TYPE, buf_span(&frames));
		job_end_stream(job);
	}
}

static void on_drained(void *owner)
{
	http_pause_body(((struct e2b_job *)owner)->exchange, false);
}

static int begin(struct e2b_job *job, struct sandbox *sandbox, json_t *message, unsigned flags,
                 struct error *err)
{
	static const struct call_ops ops = { .drained = on_drained, .ended = on_ended };
	const struct call_target target = job_target(job, sandbox, &ops);
	struct command_selector which;
	uint64_t timeout_ms;
	int r;

	if ((r = process_read_timeout(job, &timeout_ms, err)) < 0 ||
	    (r = process_read_selector(message, &which, err)) < 0 ||
	    (r = call_input(&target, which, flags, err)) < 0)
		return r;
	call_set_deadline(job->call, timeout_ms);
	return 0;
}

static int pass_on(struct e2b_job *job, json_t *message, struct error *err)
{
	AUTO_BUF struct buf bytes = { 0 };
	bool to_terminal;
	int r = process_read_input(message, &bytes, &to_terminal, err);

	if (r == 0)
		call_send_input(job->call, to_terminal, buf_span(&bytes));
	return r;
}

void process_send_input(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct error err;

	if (begin(job, sandbox, body, INPUT_WHOLE, &err) < 0 || pass_on(job, body, &err) < 0)
		job_fail_with(job, &err);
	else
		call_send_end(job->call);
}

void process_close_stdin(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct error err;

	if (begin(job, sandbox, body, INPUT_CLOSE, &err) < 0)
		job_fail_with(job, &err);
	else
		call_send_end(job->call);
}

/* -ESHUTDOWN if the sandbox has gone since the request began. */
static int act_on(struct e2b_job *job, struct span text, struct error *err)
{
	AUTO_JSON json_t *message = NULL;
	int r = json_parse_object(text, JSON_ALLOW_NUL, &message, err);

	if (r < 0)
		return r;
	json_t *start = json_object_get(message, "start"), *data = json_object_get(message, "data");
	if (start && !data && !job->call) {
		struct sandbox *sandbox = fleet_find(job->fleet, job->sandbox_id);

		return sandbox ? begin(job, sandbox, start, 0, err) : -ESHUTDOWN;
	}
	if (data && !start && job->call)
		return pass_on(job, data, err);
	if (start || data || !json_object_get(message, "keepalive"))
		return error_set(
			err, -EINVAL,
			"an input stream is one start, and then data or keepalive messages");
	return 0;
}

static void on_piece(void *owner, struct span bytes)
{
	struct e2b_job *job = owner;
	struct span rest, message;
	struct error err;
	int r;

	if (!job_hold(job, bytes))
		return;
	rest = buf_span(&job->body);
	while ((r = connect_take(&rest, PROCESS_INPUT_MAX, &message, &err)) == 0 &&
	       (r = act_on(job, message, &err)) == 0)
		;
	if (r == -ESHUTDOWN) {
		job_fail_sandbox_gone(job);
	} else if (r != -EAGAIN) {
		job_fail_with(job, &err);
	} else {
		buf_consume(&job->body, buf_len(&job->body) - rest.len);
		http_pause_body(job->exchange, job->call && call_congested(job->call));
	}
}

static void on_body_end(void *owner)
{
	struct e2b_job *job = owner;

	if (buf_len(&job->body) > 0)
		job_fail(job, 400, "the body ends within a Connect frame");
	else if (!job->call)
		job_fail(job, 400, "an input stream must begin with a start message");
	else
		call_send_end(job->call);
}

void process_stream_input(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	job_read_body(job, on_piece, on_body_end);
}
