/* run_code and run_command. */
#include <signal.h>
#include <sys/wait.h>

#include "api/mcp/image.h"
#include "api/mcp/output.h"
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/call_cell.h"
#include "sandbox/call_command.h"
#include "sandbox/event.h"

#define IMAGES_MAX 8

struct run {
	struct output output;
	struct buf last_words; /* of ours, which follow the output */
	char tag[16];          /* of a command */

	const struct language *language;
	struct buf event;
	bool has_begun;
	struct image_of_cell {
		const char *type;
		struct buf bytes;
	} images[IMAGES_MAX];
	size_t image_count, images_left_out, image_bytes;
};

static void on_killed(void *owner, const struct call_end *end)
{
}

static void kill_command(struct sandbox *sandbox, const char *tag)
{
	static const struct call_ops ops = { .ended = on_killed };
	struct error it_ends_at_its_timeout;
	struct call *unheeded;

	call_signal(&(struct call_target){ sandbox, NULL, &ops, NULL, &unheeded },
	            (struct command_selector){ tag }, SIGKILL, &it_ends_at_its_timeout);
}

static void run_free(struct mcp_call *call)
{
	AUTO_FREE struct run *run = call->state;

	if (call->call && *run->tag && tool_sandbox(call))
		kill_command(tool_sandbox(call), run->tag);
	output_done(&run->output);
	buf_done(&run->last_words);
	buf_done(&run->event);
	ARRAY_EACH(image, run->images)
		buf_done(&image->bytes);
}

static struct run *run_new(struct mcp_call *call)
{
	struct run *run = call->state = NEW(struct run);

	call->free_state = run_free;
	run->output.call = call;
	return run;
}

static void conclude(struct mcp_call *call)
{
	struct run *run = call->state;

	for (size_t i = 0; i < run->image_count; i++)
		tool_add_image(call, run->images[i].type, buf_span(&run->images[i].bytes));
	if (run->images_left_out)
		buf_format(&run->last_words,
		           "[%zu images are left out: a call returns up to %d sound ones, each of "
		           "up to 3.75M and 8000 pixels a side]",
		           run->images_left_out, IMAGES_MAX);
	if (buf_len(&run->last_words) > 0)
		tool_add_text(call, buf_span(&run->last_words));
	else if (run->output.total == 0 && run->image_count == 0)
		tool_add_text(call, SPAN("[no output]"));
	tool_finish(call);
}

static void note_timeout(struct mcp_call *call)
{
	buf_format(&((struct run *)call->state)->last_words,
	           "[stopped at its timeout of %llu s; give a longer `timeout`]",
	           (unsigned long long)tool_timeout_ms(call) / 1000);
}

static void on_command_output(void *owner, enum call_stream stream, struct span bytes)
{
	output_add(&((struct run *)((struct mcp_call *)owner)->state)->output, bytes);
}

static void on_command_ended(void *owner, const struct call_end *end)
{
	struct mcp_call *call = owner;
	struct run *run = call->state;
	const char *colon = end->limit_hit ? ": " : "", *limit = end->limit_hit ?: "";

	call->call = NULL;
	call->is_error = end->failure || end->status != 0;
	if (end->failure == CALL_TIMED_OUT)
		note_timeout(call);
	else if (end->failure)
		buf_format(&run->last_words, "[%s%s%s]", end->error.text, colon, limit);
	else if (WIFSIGNALED(end->status))
		buf_format(&run->last_words, "[ended by signal %d%s%s]", WTERMSIG(end->status),
		           colon, limit);
	else if (end->status != 0)
		buf_format(&run->last_words, "[exit status %d%s%s]", WEXITSTATUS(end->status),
		           colon, limit);
	output_finish(&run->output, conclude);
}

void tool_run_command(struct mcp_call *call, struct sandbox *sandbox)
{
	static const struct call_ops ops = { .output = on_command_output,
		                             .ended = on_command_ended };
	const struct call_target target = tool_target(call, sandbox, &ops);
	const char *const words[] = { "/bin/bash", "-l", "-c",
		                      json_get_string(call->arguments, "command") };
	struct command_spec spec = { .cwd = json_get_string(call->arguments, "cwd"),
		                     .timeout_ms = tool_timeout_ms(call) };
	struct error err;

	struct run *run = run_new(call);
	text_random(run->tag, sizeof(run->tag), ALPHABET_ID);
	spec.tag = run->tag;
	ARRAY_EACH(word, words)
		strv_add(&spec.argv, *word);
	if (call_command(&target, &spec, &err) < 0)
		tool_fail(call, "%s", err.text);
	strv_done(&spec.argv);
}

static json_t *read_member(struct span event, enum event_type type, const char *name)
{
	struct span text = event_member(event, type, name);

	return text.data ? json_loadb(text.data, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
	                 : NULL;
}

static bool take_image(struct run *run, struct span event, const char *name)
{
	AUTO_JSON json_t *text = read_member(event, EVENT_RESULT, name);
	struct span rest = json_span(text), line;
	AUTO_BUF struct buf joined = { 0 }, bytes = { 0 };

	while (span_take_item(&rest, '\n', &line))
		buf_add(&joined, line);
	if (buf_len(&joined) == 0 || !text_decode_base64(&bytes, buf_span(&joined)))
		return false;

	const char *type = image_type(buf_span(&bytes));
	if (!type || run->image_count == IMAGES_MAX) {
		run->images_left_out++;
	} else {
		run->image_bytes += buf_len(&bytes);
		run->images[run->image_count++] =
			(struct image_of_cell){ type, TAKE(bytes, (struct buf){ 0 }) };
	}
	return true;
}

static void add_without_colours(struct output *output, struct span text)
{
	AUTO_BUF struct buf plain = { 0 };
	struct span before, code;

	while (span_take_until(&text, '\033', &before)) {
		struct span rest = text;

		buf_add(&plain, before);
		if (span_take_prefix(&rest, "[") &&
		    span_has(span_head(rest, sizeof("38;2;255;255;255;48;2;255;255;255m")), 'm') &&
		    span_take_until(&rest, 'm', &code))
			text = rest;
	}
	buf_add(&plain, text);
	output_add_line(output, buf_span(&plain));
}

static void take_error(struct mcp_call *call, struct span event)
{
	struct output *output = &((struct run *)call->state)->output;
	AUTO_JSON json_t *traceback = read_member(event, EVENT_ERROR, "traceback");
	AUTO_JSON json_t *name = read_member(event, EVENT_ERROR, "name");
	AUTO_JSON json_t *value = read_member(event, EVENT_ERROR, "value");

	call->is_error = true;
	call_note_failure(call->call);
	add_without_colours(output, json_span(traceback));
	if (span_find(json_span(traceback), span_head(json_span(name), 100)) != SIZE_MAX)
		return;
	output_add_line(output, json_span(name));
	output_add(output, SPAN(": "));
	output_add(output, json_span(value));
}

static bool take_event(struct mcp_call *call, struct span line)
{
	struct run *run = call->state;
	AUTO_BUF struct buf checked = { 0 };
	enum event_type type = event_copy(line, NULL, &checked);
	struct span event = buf_span(&checked);

	run->has_begun = true;
	if (type == EVENT_ERROR)
		take_error(call, event);
	if (type == EVENT_RESULT && !take_image(run, event, "png") &&
	    !take_image(run, event, "jpeg")) {
		AUTO_JSON json_t *text =
			read_member(event, type, "markdown") ?: read_member(event, type, "text");

		output_add_line(&run->output, json_span(text));
	}
	return type != EVENT_MALFORMED;
}

static void give_up_cell(struct mcp_call *call, const char *why)
{
	struct run *run = call->state;

	call_abandon(TAKE_PTR(call->call));
	call->is_error = true;
	buf_add(&run->last_words, span_of(why));
	output_finish(&run->output, conclude);
}

static void on_cell_output(void *owner, enum call_stream stream, struct span bytes)
{
	struct mcp_call *call = owner;
	struct run *run = call->state;
	struct span end;

	if (stream != CALL_EVENTS) {
		output_add(&run->output, bytes);
		return;
	}
	while (span_take_until(&bytes, '\n', &end)) {
		buf_add(&run->event, end);
		if (!take_event(call, buf_span(&run->event))) {
			give_up_cell(call, "[the kernel sent a malformed event]");
			return;
		}
		buf_done(&run->event);
	}
	buf_add(&run->event, bytes);
	if (buf_len(&run->event) > EVENT_MAX)
		give_up_cell(call, "[a result is larger than 32M; write it to a file instead]");
	else if (!tool_hold(call, buf_len(&run->event) + run->image_bytes))
		give_up_cell(call, "[too many large results are on their way; try again]");
}

static void on_cell_ended(void *owner, const struct call_end *end)
{
	struct mcp_call *call = owner;
	struct run *run = call->state;
	AUTO_BUF struct buf why = { 0 };

	call->call = NULL;
	call->is_error |= cell_explain_end(end, run->language, run->has_begun, &why) != NULL;
	if (end->failure == CALL_TIMED_OUT)
		note_timeout(call);
	else if (buf_len(&why) > 0 || end->limit_hit)
		buf_format(&run->last_words, "[%s]",
		           buf_len(&why) ? buf_string(&why) : end->limit_hit);
	output_finish(&run->output, conclude);
}

void tool_run_code(struct mcp_call *call, struct sandbox *sandbox)
{
	static const struct call_ops ops = { .output = on_cell_output, .ended = on_cell_ended };
	const struct call_target target = tool_target(call, sandbox, &ops);
	struct run *run = run_new(call);
	AUTO_BUF struct buf request = { 0 };
	struct error err;

	cell_request_add(&request, &(struct strv){ 0 },
	                 json_span(json_object_get(call->arguments, "code")));
	if (language_find(json_get_string(call->arguments, "language"), &run->language, &err) < 0 ||
	    call_cell(&target, run->language, buf_span(&request), &err) < 0)
		tool_fail(call, "%s", err.text);
	else
		call_set_deadline(call->call, tool_timeout_ms(call));
}
