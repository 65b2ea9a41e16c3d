/* The code interpreter's /execute. Its answer is one JSON object a line. */
#include <sys/wait.h>

#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/call_cell.h"

#define LINES "application/x-ndjson"
#define EVENT_MAX (32 * MIB)
#define KEEPALIVE_MS 5000

struct cell {
	/* For each stream, what cannot be sent yet: half a character, or half a line. */
	struct buf pending[CALL_EVENTS + 1];
	json_t *error; /* held until it is known whether a limit caused it */
};

static void cell_free(void *state)
{
	struct cell *cell = state;

	ARRAY_EACH(pending, cell->pending)
		buf_done(pending);
	json_decref(cell->error);
	free(cell);
}

/* Takes over `event`. Only ASCII is sent, since Python's client also ends lines at U+2028. */
static void send_event(struct e2b_job *job, json_t *event)
{
	AUTO_BUF struct buf line = { 0 };

	json_add_ascii(&line, event);
	buf_add_u8(&line, '\n');
	job_stream(job, LINES, buf_span(&line));
	json_decref(event);
}

static void send_text(struct e2b_job *job, enum call_stream stream, bool is_last)
{
	struct buf *pending = &((struct cell *)job->state)->pending[stream];
	struct span text = buf_span(pending);

	text.len -= is_last ? 0 : text_unfinished_tail(text);
	if (text.len == 0)
		return;
	send_event(job,
	           json_pack("{s:s, s:o, s:I}", "type", stream == CALL_STDERR ? "stderr" : "stdout",
	                     "text", json_text(text), "timestamp", (json_int_t)clock_unix_ns()));
	buf_consume(pending, text.len);
}

static void finish(struct e2b_job *job, const char *error_name, const char *error_text)
{
	send_text(job, CALL_STDOUT, true);
	send_text(job, CALL_STDERR, true);
	if (error_name)
		send_event(job,
		           json_pack("{s:s, s:s, s:o, s:s}", "type", "error", "name", error_name,
		                     "value", json_text(span_of(error_text)), "traceback", ""));
	send_event(job, json_pack("{s:s}", "type", "end_of_execution"));
	job_end_stream(job);
}

/* The kernel runs the guest's code, so an event is rebuilt from the fields that we know. */
static json_t *rebuild_event(struct span line)
{
	const char *type = "", *name, *value, *traceback, *text;
	size_t value_len, traceback_len, text_len;
	AUTO_JSON json_t *event = NULL;
	struct error err;
	json_int_t count;
	int is_main;

	if (json_parse_object(line, JSON_ALLOW_NUL, &event, &err) < 0 ||
	    json_unpack(event, "{s:s}", "type", &type) < 0)
		return NULL;
	if (strcmp(type, "number_of_executions") == 0 &&
	    json_unpack(event, "{s:I}", "execution_count", &count) == 0)
		return json_pack("{s:s, s:I}", "type", type, "execution_count", count);
	if (strcmp(type, "result") == 0 && json_unpack(event, "{s:s%, s:b}", "text", &text,
	                                               &text_len, "is_main_result", &is_main) == 0)
		return json_pack("{s:s, s:s%, s:b}", "type", type, "text", text, text_len,
		                 "is_main_result", is_main);
	if (strcmp(type, "error") == 0 &&
	    json_unpack(event, "{s:s, s:s%, s:s%}", "name", &name, "value", &value, &value_len,
	                "traceback", &traceback, &traceback_len) == 0)
		return json_pack("{s:s, s:s, s:s%, s:s%}", "type", type, "name", name, "value",
		                 value, value_len, "traceback", traceback, traceback_len);
	return NULL;
}

static void on_events(struct e2b_job *job, struct buf *line, struct span bytes)
{
	struct span end;

	while (span_take_until(&bytes, '\n', &end)) {
		buf_add(line, end);
		json_t *event = rebuild_event(buf_span(line));
		if (!event) {
			finish(job, "KernelError", "the kernel sent a malformed event");
			return;
		}
		buf_done(line);
		if (!span_is(json_span(json_object_get(event, "type")), "error")) {
			send_event(job, event);
			continue;
		}
		json_decref(TAKE(((struct cell *)job->state)->error, event));
		call_note_failure(job->call);
	}
	buf_add(line, bytes);
	if (buf_len(line) > EVENT_MAX)
		finish(job, "KernelError",
		       "a result is larger than 32M; write it to a file instead");
}

static void on_output(void *owner, enum call_stream stream, struct span bytes)
{
	struct e2b_job *job = owner;
	struct buf *pending = &((struct cell *)job->state)->pending[stream];

	if (stream == CALL_EVENTS) {
		on_events(job, pending, bytes);
		return;
	}
	buf_add(pending, bytes);
	send_text(job, stream, false);
}

static void send_raised_error(struct e2b_job *job, const char *limit_hit)
{
	json_t *error = TAKE_PTR(((struct cell *)job->state)->error);
	AUTO_BUF struct buf value = { 0 };

	if (error && limit_hit) {
		buf_add(&value, json_span(json_object_get(error, "value")));
		buf_format(&value, " (%s)", limit_hit);
		json_object_set_new(error, "value", json_text(buf_span(&value)));
	}
	if (error)
		send_event(job, error);
}

static void on_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;

	job->call = NULL;
	if (end->failure == CALL_SANDBOX_GONE) {
		job_fail_call(job, end);
		return;
	}
	if (!end->failure && !end->has_status) {
		send_raised_error(job, end->limit_hit);
		finish(job, NULL, NULL);
		return;
	}
	AUTO_FREE char *what =
		end->failure ? xstrdup(end->error.text)
		: WIFEXITED(end->status)
			? xformat("the kernel exited with status %d", WEXITSTATUS(end->status))
			: xformat("the kernel died (%s)", strsignal(WTERMSIG(end->status)));
	AUTO_FREE char *text = xformat("%s%s%s. The next cell starts a fresh one.", what,
	                               end->limit_hit ? ": " : "", end->limit_hit ?: "");
	finish(job, "KernelDied", text);
}

static int read_request(json_t *body, struct buf *out, struct error *err)
{
	json_t *code = json_object_get(body, "code"),
	       *variables = json_object_get(body, "env_vars");
	const char *language, *context;
	AUTO_STRV struct strv checked = { 0 };
	int r;

	if (!json_is_string(code))
		return error_set(err, -EINVAL, "code must be a string");
	if ((r = json_optional_string(body, "language", &language, err)) < 0 ||
	    (r = json_optional_string(body, "context_id", &context, err)) < 0 ||
	    (r = json_to_env(variables, "env_vars", &checked, err)) < 0)
		return r;
	if (context)
		return error_set(err, -ENOENT, "context '%s' not found", context);
	if (language && strcmp(language, "python") != 0)
		return error_set(err, -EINVAL,
		                 "this version of hutch runs python cells only, not '%s'",
		                 language);

	AUTO_JSON json_t *request = json_pack("{s:O, s:O?}", "code", code, "env", variables);
	json_add(out, request);
	return 0;
}

static void execute(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { .output = on_output, .ended = on_ended };
	struct call_target target = job_target(job, sandbox, &ops);
	AUTO_BUF struct buf request = { 0 };
	struct error err;

	target.user = NULL;
	job->state = NEW(struct cell);
	job->free_state = cell_free;
	if (read_request(body, &request, &err) < 0 ||
	    call_python(&target, buf_span(&request), &err) < 0) {
		job_fail_with(job, &err);
		return;
	}
	job_keep_alive(job, KEEPALIVE_MS, SPAN("{\"type\":\"keepalive\"}\n"));
	job_stream(job, LINES, SPAN(""));
}

const struct route e2b_interpreter_routes[] = {
	{ INTERPRETER, "POST", "/execute", execute, DIALECT_REST, 16 * MIB },
	{ 0 },
};
