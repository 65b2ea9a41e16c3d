/* The code interpreter's /execute. Its answer is one JSON object a line. */
#include "api/e2b/contexts.h"
#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/call_cell.h"
#include "sandbox/event.h"

#define LINES "application/x-ndjson"
#define KEEPALIVE_MS 5000
/* Clients expect one print as one event, though it may take several writes. */
#define REST_OF_LINE_WITHIN_MS 250
#define UNFINISHED_LINE_MAX (32 * KIB)

struct cell {
	struct e2b_job *job;
	const struct language *language;
	/* For each stream, what cannot be sent yet: half a character, or half a line. */
	struct buf pending[CALL_EVENTS + 1];
	struct timer line_overdue;
	struct buf error; /* held until it is known whether a limit caused it */
	bool begun;
};

static void cell_free(void *state)
{
	struct cell *cell = state;

	ARRAY_EACH(pending, cell->pending)
		buf_done(pending);
	timer_stop(&cell->line_overdue);
	buf_done(&cell->error);
	free(cell);
}

static void send_line(struct cell *cell, struct buf *line)
{
	buf_add_u8(line, '\n');
	job_stream(cell->job, LINES, buf_span(line));
}

/* Takes over `event`. Only ASCII is sent, since Python's client also ends lines at U+2028. */
static void send_event(struct cell *cell, json_t *event)
{
	AUTO_BUF struct buf line = { 0 };

	json_add_ascii(&line, event);
	send_line(cell, &line);
	json_decref(event);
}

static void send_text(struct cell *cell, enum call_stream stream, bool is_last)
{
	struct buf *pending = &cell->pending[stream];
	struct span text = buf_span(pending);

	text.len -= is_last ? 0 : text_unfinished_tail(text);
	if (text.len == 0)
		return;
	send_event(cell,
	           json_pack("{s:s, s:o, s:I}", "type", stream == CALL_STDERR ? "stderr" : "stdout",
	                     "text", json_text(text), "timestamp", (json_int_t)clock_unix_ns()));
	buf_consume(pending, text.len);
}

static void send_all_text(struct cell *cell, bool is_last)
{
	send_text(cell, CALL_STDOUT, is_last);
	send_text(cell, CALL_STDERR, is_last);
}

static void on_line_overdue(struct timer *timer)
{
	send_all_text(CONTAINER_OF(timer, struct cell, line_overdue), false);
}

static void on_text(struct cell *cell, enum call_stream stream, struct span bytes)
{
	buf_add(&cell->pending[stream], bytes);
	if (span_ends_with(bytes, "\n") || buf_len(&cell->pending[stream]) > UNFINISHED_LINE_MAX)
		send_text(cell, stream, false);
	if (buf_len(&cell->pending[CALL_STDOUT]) + buf_len(&cell->pending[CALL_STDERR]) == 0)
		timer_stop(&cell->line_overdue);
	else if (!timer_active(&cell->line_overdue))
		timer_start(&cell->line_overdue, REST_OF_LINE_WITHIN_MS, on_line_overdue);
}

static void finish(struct cell *cell, const char *error_name, const char *error_text)
{
	send_all_text(cell, true);
	if (error_name)
		send_event(cell,
		           json_pack("{s:s, s:s, s:o, s:s}", "type", "error", "name", error_name,
		                     "value", json_text(span_of(error_text)), "traceback", ""));
	job_stream(cell->job, LINES, SPAN("{\"type\":\"end_of_execution\"}\n"));
	job_end_stream(cell->job);
}

static bool pass_event(struct cell *cell, struct span line)
{
	AUTO_BUF struct buf checked = { 0 };
	enum event_type type = event_copy(line, NULL, &checked);

	cell->begun = true;
	if (type == EVENT_ERROR) {
		buf_done(&cell->error);
		cell->error = TAKE(checked, (struct buf){ 0 });
		call_note_failure(cell->job->call);
	} else if (type != EVENT_MALFORMED) {
		send_all_text(cell, false);
		send_line(cell, &checked);
	}
	return type != EVENT_MALFORMED;
}

static void on_events(struct cell *cell, struct span bytes)
{
	struct buf *line = &cell->pending[CALL_EVENTS];
	struct span end;

	while (span_take_until(&bytes, '\n', &end)) {
		buf_add(line, end);
		if (!pass_event(cell, buf_span(line))) {
			finish(cell, "KernelError", "the kernel sent a malformed event");
			return;
		}
		buf_done(line);
	}
	buf_add(line, bytes);
	if (buf_len(line) > EVENT_MAX)
		finish(cell, "KernelError",
		       "a result is larger than 32M; write it to a file instead");
}

static void on_output(void *owner, enum call_stream stream, struct span bytes)
{
	struct cell *cell = ((struct e2b_job *)owner)->state;

	if (stream == CALL_EVENTS)
		on_events(cell, bytes);
	else
		on_text(cell, stream, bytes);
}

static void send_raised_error(struct cell *cell, const char *limit_hit)
{
	AUTO_FREE char *note = limit_hit ? xformat(" (%s)", limit_hit) : NULL;
	AUTO_BUF struct buf line = { 0 };

	send_all_text(cell, true);
	if (event_copy(buf_span(&cell->error), note, &line) == EVENT_ERROR)
		send_line(cell, &line);
}

static void on_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	struct cell *cell = job->state;
	AUTO_BUF struct buf why = { 0 };
	const char *mishap = cell_explain_end(end, cell->language, cell->begun, &why);

	job->call = NULL;
	if (end->failure == CALL_SANDBOX_GONE || !job->streaming) {
		job_fail_call(job, end);
	} else if (mishap) {
		finish(cell, mishap, buf_string(&why));
	} else {
		send_raised_error(cell, end->limit_hit);
		finish(cell, NULL, NULL);
	}
}

static void begin_answer(void *job, uint32_t pid)
{
	job_keep_alive(job, KEEPALIVE_MS, SPAN("{\"type\":\"keepalive\"}\n"));
	job_stream(job, LINES, SPAN(""));
}

static int begin_call(struct cell *cell, const struct call_target *target, json_t *body,
                      struct error *err)
{
	json_t *code = json_object_get(body, "code");
	AUTO_STRV struct strv env = { 0 };
	AUTO_BUF struct buf request = { 0 };
	const char *language, *context;
	int r;

	if (!json_is_string(code) || span_has(json_span(code), '\0'))
		return error_set(err, -EINVAL, "code must be a string without NUL");
	if ((r = json_optional_string(body, "language", &language, err)) < 0 ||
	    (r = json_optional_string(body, "context_id", &context, err)) < 0 ||
	    (r = json_to_env(json_object_get(body, "env_vars"), "env_vars", &env, err)) < 0)
		return r;
	if (context && language)
		return error_set(err, -EINVAL, "give either context_id or language, not both");
	cell_request_add(&request, &env, json_span(code));
	if (context) {
		cell->language = language_of_context(span_of(context));
		return call_cell_in(target, context, buf_span(&request), err);
	}
	if ((r = language_find(language, &cell->language, err)) < 0 ||
	    (r = call_cell(target, cell->language, buf_span(&request), err)) < 0)
		return r;
	begin_answer(cell->job, 0);
	return 0;
}

static void execute(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { .started = begin_answer,
		                             .output = on_output,
		                             .ended = on_ended };
	struct call_target target = job_target(job, sandbox, &ops);
	struct cell *cell = job->state = NEW(struct cell);
	struct error err;

	target.user = NULL;
	cell->job = job;
	job->free_state = cell_free;
	if (begin_call(cell, &target, body, &err) < 0)
		job_fail_with(job, &err);
}

/* The SDKs send no access token to /contexts. */
const struct route e2b_interpreter_routes[] = {
	{ INTERPRETER, "POST", "/execute", execute, DIALECT_REST, 16 * MIB },
	{ INTERPRETER, "POST", "/contexts", contexts_create, DIALECT_REST, MIB,
	  ROUTE_TRAFFIC_TOKEN },
	{ INTERPRETER, "GET", "/contexts", contexts_list, DIALECT_REST, 0, ROUTE_TRAFFIC_TOKEN },
	{ INTERPRETER, "POST", "/contexts/?/restart", contexts_restart, DIALECT_REST, 0,
	  ROUTE_TRAFFIC_TOKEN },
	{ INTERPRETER, "DELETE", "/contexts/?", contexts_remove, DIALECT_REST, 0,
	  ROUTE_TRAFFIC_TOKEN },
	{ 0 },
};
