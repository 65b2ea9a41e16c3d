/* read_file, write_file and list_files. */
#include <inttypes.h>
#include <sys/stat.h>

#include "api/mcp/image.h"
#include "api/mcp/output.h"
#include "base/alloc.h"
#include "base/text.h"
#include "sandbox/call_file.h"

#define READ_MAX 40000
#define WITHIN_MS 120000

struct reading {
	struct buf bytes;
	uint64_t size;
	bool wants_base64;
};

static int read_encoding(const struct mcp_call *call, bool *is_base64, struct error *err)
{
	const char *name = json_get_string(call->arguments, "encoding") ?: "text";

	*is_base64 = strcmp(name, "base64") == 0;
	return *is_base64 || strcmp(name, "text") == 0
	               ? 0
	               : error_set(err, -EINVAL, "`encoding` must be text or base64");
}

/* False if that has ended the call. */
static bool begin(struct mcp_call *call, struct sandbox *sandbox, const struct call_ops *ops,
                  struct file_request request)
{
	const struct call_target target = tool_target(call, sandbox, ops);
	struct error err;

	request.path = json_get_string(call->arguments, "path") ?: "";
	if (call_file(&target, &request, &err) < 0) {
		tool_fail(call, "%s", err.text);
		return false;
	}
	call_set_deadline(call->call, WITHIN_MS);
	return true;
}

static bool may_be_image(const struct mcp_call *call)
{
	const struct reading *reading = call->state;

	return !reading->wants_base64 && tool_number(call, "offset", 0) == 0 &&
	       image_may_begin(buf_span(&reading->bytes));
}

static void show_file(struct mcp_call *call)
{
	struct reading *reading = call->state;
	struct span all = buf_span(&reading->bytes), shown = span_head(all, READ_MAX);
	const char *type = may_be_image(call) ? image_type(all) : NULL;
	AUTO_BUF struct buf encoded = { 0 };

	if (!type && !reading->wants_base64 && span_has(shown, '\0')) {
		tool_fail(call, "the file is not text, nor a sound image of up to 3.75M; read it "
		                "with the `encoding` base64");
		return;
	}
	if (reading->wants_base64)
		text_add_base64(&encoded, shown);
	else if (shown.len < all.len)
		shown.len -= text_unfinished_tail(shown);
	if (type)
		tool_add_image(call, type, all);
	else
		tool_add_text(call, reading->wants_base64 ? buf_span(&encoded) : shown);
	if (type || shown.len == all.len)
		tool_finish(call);
	else
		tool_say(call,
		         "[cut: the file has %" PRIu64 " bytes; go on with `offset` %" PRIu64 "]",
		         reading->size, tool_number(call, "offset", 0) + shown.len);
}

static void on_opened(void *owner, const struct file_entry *entry)
{
	((struct reading *)((struct mcp_call *)owner)->state)->size = entry->size;
}

static void on_contents(void *owner, enum call_stream stream, struct span bytes)
{
	struct mcp_call *call = owner;
	struct reading *reading = call->state;

	buf_add(&reading->bytes, bytes);
	if (buf_len(&reading->bytes) > (may_be_image(call) ? IMAGE_MAX : READ_MAX) ||
	    !tool_hold(call, buf_len(&reading->bytes)))
		show_file(call);
}

static void on_read(void *owner, const struct call_end *end)
{
	struct mcp_call *call = owner;

	call->call = NULL;
	if (end->failure)
		tool_fail_call(call, end);
	else
		show_file(call);
}

static void reading_free(struct mcp_call *call)
{
	buf_done(&((struct reading *)call->state)->bytes);
	free(call->state);
}

void tool_read_file(struct mcp_call *call, struct sandbox *sandbox)
{
	static const struct call_ops ops = { .output = on_contents,
		                             .ended = on_read,
		                             .file = on_opened };
	struct reading *reading = call->state = NEW(struct reading);
	uint64_t offset = tool_number(call, "offset", 0);
	struct error err;

	call->free_state = reading_free;
	if (read_encoding(call, &reading->wants_base64, &err) < 0)
		tool_fail(call, "%s", err.text);
	else
		begin(call, sandbox, &ops,
		      (struct file_request){ VERB_READ, .from = { offset > 0, offset } });
}

static void on_written(void *owner, const struct call_end *end)
{
	struct mcp_call *call = owner;

	call->call = NULL;
	if (end->failure)
		tool_fail_call(call, end);
	else
		tool_say(call, "Wrote %s", end->path ?: json_get_string(call->arguments, "path"));
}

void tool_write_file(struct mcp_call *call, struct sandbox *sandbox)
{
	static const struct call_ops ops = { .ended = on_written };
	struct span content = json_span(json_object_get(call->arguments, "content"));
	AUTO_BUF struct buf decoded = { 0 };
	struct error err = { -EINVAL, "`content` is not base64" };
	bool is_base64;

	if (read_encoding(call, &is_base64, &err) < 0 ||
	    (is_base64 && !text_decode_base64(&decoded, content))) {
		tool_fail(call, "%s", err.text);
	} else if (begin(call, sandbox, &ops,
	                 (struct file_request){ VERB_WRITE, FILE_MAKES_PARENTS })) {
		call_send(call->call, is_base64 ? buf_span(&decoded) : content);
		call_send_end(call->call);
	}
}

static void on_entry(void *owner, const struct file_entry *entry)
{
	AUTO_BUF struct buf line = { 0 };

	text_add_escaped(&line, entry->path);
	if (S_ISLNK(entry->mode)) {
		buf_add(&line, SPAN(" -> "));
		text_add_escaped(&line, entry->target);
	} else if (S_ISDIR(entry->mode)) {
		buf_add_u8(&line, '/');
	} else {
		buf_format(&line, "\t%" PRIu64, entry->size);
	}
	buf_add_u8(&line, '\n');
	output_add(((struct mcp_call *)owner)->state, buf_span(&line));
}

static void conclude_listing(struct mcp_call *call)
{
	if (((struct output *)call->state)->total == 0)
		tool_say(call, "[the folder is empty]");
	else
		tool_finish(call);
}

static void on_listed(void *owner, const struct call_end *end)
{
	struct mcp_call *call = owner;

	call->call = NULL;
	if (end->failure)
		tool_fail_call(call, end);
	else
		output_finish(call->state, conclude_listing);
}

static void listing_free(struct mcp_call *call)
{
	output_done(call->state);
	free(call->state);
}

void tool_list_files(struct mcp_call *call, struct sandbox *sandbox)
{
	static const struct call_ops ops = { .ended = on_listed, .file = on_entry };
	struct output *output = call->state = NEW(struct output);

	call->free_state = listing_free;
	output->call = call;
	begin(call, sandbox, &ops,
	      (struct file_request){ VERB_LIST, .depth = { true, tool_number(call, "depth", 1) } });
}
