#include "api/mcp/output.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "sandbox/call_file.h"

#define SHOWN_MAX 16000
#define KEPT_MAX (64 * MIB)
#define KEEP_WITHIN_MS 30000

static void pause_source(struct output *output, bool paused)
{
	if (output->call->call)
		call_pause_output(output->call->call, paused);
}

static void on_drained(void *output)
{
	pause_source(output, false);
}

static void add_notice(struct output *output, struct buf *text)
{
	buf_format(text, "\n[... output cut: %" PRIu64 " of %" PRIu64 " bytes are left out here. ",
	           output->total - SHOWN_MAX, output->total);
	if (output->failure.code)
		buf_format(text, "It could not be kept in a file: %s", output->failure.text);
	else
		buf_format(text, "%s in the sandbox, as %s",
		           output->kept < output->total ? "The first 64M are" : "All of it is",
		           output->path);
	buf_add(text, SPAN(" ...]\n"));
}

static void deliver(struct output *output)
{
	if (*output->path) {
		add_notice(output, &output->head);
		buf_add(&output->head, buf_span(&output->tail));
	}
	if (output->total > 0)
		tool_add_text(output->call, buf_span(&output->head));
	output->then(output->call);
}

static void on_kept(void *owner, const struct call_end *end)
{
	struct output *output = owner;

	output->keeping = NULL;
	if (end->failure)
		output->failure = end->error;
	pause_source(output, false);
	if (output->then)
		deliver(output);
}

static void begin_keeping(struct output *output)
{
	static const struct call_ops ops = { .drained = on_drained, .ended = on_kept };
	const struct call_target target = { tool_sandbox(output->call), NULL, &ops, output,
		                            &output->keeping };
	char unique[9];

	text_random(unique, sizeof(unique), ALPHABET_ID);
	snprintf(output->path, sizeof(output->path), "/tmp/output-%s.txt", unique);
	if (!target.sandbox)
		output->failure = (struct error){ -ENOENT, "the sandbox has ended" };
	else if (call_file(&target, &(struct file_request){ VERB_WRITE, .path = output->path },
	                   &output->failure) == 0)
		call_set_deadline(output->keeping, tool_timeout_ms(output->call) + KEEP_WITHIN_MS);
}

static void end_keeping(struct output *output)
{
	if (!output->keeping || TAKE(output->is_keeping_over, true))
		return;
	call_send_end(output->keeping);
	call_set_deadline(output->keeping, KEEP_WITHIN_MS);
	pause_source(output, false);
}

static void keep(struct output *output, struct span bytes)
{
	if (!output->keeping || output->is_keeping_over)
		return;
	if (call_check_room(output->keeping, &output->failure) < 0) {
		call_abandon(TAKE_PTR(output->keeping));
		pause_source(output, false);
		return;
	}
	bytes = span_head(bytes, KEPT_MAX - output->kept);
	output->kept += bytes.len;
	call_send(output->keeping, bytes);
	if (output->kept == KEPT_MAX)
		end_keeping(output);
	else if (call_congested(output->keeping))
		pause_source(output, true);
}

void output_add(struct output *output, struct span bytes)
{
	output->total += bytes.len;
	if (output->total <= SHOWN_MAX) {
		buf_add(&output->head, bytes);
		return;
	}
	if (!*output->path) {
		AUTO_BUF struct buf all = TAKE(output->head, (struct buf){ 0 });

		begin_keeping(output);
		keep(output, buf_span(&all));
		buf_add(&output->tail, buf_span(&all));
		buf_add(&all, span_head(bytes, SHOWN_MAX / 2));
		buf_add(&output->head, span_head(buf_span(&all), SHOWN_MAX / 2));
	}
	keep(output, bytes);
	buf_add(&output->tail, span_after(bytes, bytes.len - MIN(bytes.len, SHOWN_MAX / 2)));
	buf_consume(&output->tail, buf_len(&output->tail) - SHOWN_MAX / 2);
}

void output_add_line(struct output *output, struct span text)
{
	struct span last = buf_span(*output->path ? &output->tail : &output->head);

	if (last.len > 0 && !span_ends_with(last, "\n"))
		output_add(output, SPAN("\n"));
	output_add(output, text);
}

void output_finish(struct output *output, void (*then)(struct mcp_call *call))
{
	output->then = then;
	if (output->keeping)
		end_keeping(output);
	else
		deliver(output);
}

void output_done(struct output *output)
{
	call_abandon(TAKE_PTR(output->keeping));
	buf_done(&output->head);
	buf_done(&output->tail);
}
