#include "client/command.h"

#include <inttypes.h>
#include <signal.h>
#include <strings.h>

#include "base/text.h"

#define MESSAGE_MAX (16 * MIB)
#define LAST_MESSAGE 2

static int take_message(struct command *command, uint8_t flags, struct span text)
{
	static const char *const streams[] = { "stdout", "pty", "stderr" };
	AUTO_JSON json_t *message = json_loadb(text.data, text.len, JSON_ALLOW_NUL, NULL);
	json_t *event = json_object_get(message, "event");
	int r = message ? 0 : -EBADMSG;

	if (flags & LAST_MESSAGE && !command->failure)
		command->failure = json_incref(json_object_get(message, "error"));
	if (!command->end)
		command->end = json_incref(json_object_get(event, "end"));
	if (!command->pid)
		command->pid =
			json_integer_value(json_object_get(json_object_get(event, "start"), "pid"));
	ARRAY_EACH(stream, streams) {
		AUTO_BUF struct buf bytes = { 0 };

		text_decode_base64(&bytes, json_span(json_object_get(json_object_get(event, "data"),
		                                                     *stream)));
		if (r == 0 && buf_len(&bytes) > 0)
			r = command->output(command, stream == &streams[2], buf_span(&bytes));
	}
	return r;
}

static int take(struct transfer *transfer, struct span bytes)
{
	struct command *command = CONTAINER_OF(transfer, struct command, transfer);
	int r = 0;

	buf_add(&command->pending, bytes);
	while (r == 0) {
		struct span rest = buf_span(&command->pending), text;
		uint8_t flags;

		if (!span_take_u8(&rest, &flags) || !span_take_counted(&rest, 4, &text))
			return buf_len(&command->pending) > MESSAGE_MAX ? -EFBIG : 0;
		r = take_message(command, flags, text);
		buf_consume(&command->pending, buf_len(&command->pending) - rest.len);
	}
	return r;
}

void command_start(struct command *command, const struct remote *remote, json_t *request,
                   uint64_t timeout_ms)
{
	AUTO_BUF struct buf text = { 0 }, frame = { 0 };

	json_add(&text, request);
	json_decref(request);
	buf_add_u8(&frame, 0);
	buf_add_be32(&frame, (uint32_t)buf_len(&text));
	buf_add(&frame, buf_span(&text));
	transfer_init(&command->transfer, remote, TO_SANDBOX, "POST", "/process.Process/Start");
	transfer_set_body(&command->transfer, "application/connect+json", buf_span(&frame));
	transfer_add_header(&command->transfer, "Keepalive-Ping-Interval: 30");
	if (timeout_ms != UNLIMITED)
		transfer_add_header(&command->transfer, "Connect-Timeout-Ms: %" PRIu64, timeout_ms);
	command->transfer.take = take;
	transfer_start(&command->transfer);
}

/* envd names a signal only in words. */
static int signal_named(const char *status)
{
	struct span rest = span_of(status);

	span_take_prefix(&rest, "signal: ");
	for (int signal = 1; signal < SIGRTMIN; signal++) {
		size_t len = strlen(strsignal(signal));

		if (rest.len >= len && strncasecmp(rest.data, strsignal(signal), len) == 0 &&
		    (rest.len == len || rest.data[len + 1] == '('))
			return signal;
	}
	return SIGKILL;
}

int command_outcome(struct command *command, struct error *err)
{
	const char *code = json_get_string(command->failure, "code") ?: "";

	if (command->end)
		return json_is_true(json_object_get(command->end, "exited"))
		               ? (int)(json_integer_value(
					       json_object_get(command->end, "exitCode")) &
		                       0xff)
		               : 128 + signal_named(json_get_string(command->end, "status"));
	if (transfer_outcome(&command->transfer, err) < 0)
		return err->code;
	return error_set(err,
	                 strcmp(code, "not_found") == 0           ? -ENOENT
	                 : strcmp(code, "permission_denied") == 0 ? -EACCES
	                 : strcmp(code, "deadline_exceeded") == 0 ? -ETIMEDOUT
	                                                          : -EIO,
	                 "%s",
	                 json_get_string(command->failure, "message")
	                         ?: "the command's stream broke off");
}

void command_done(struct command *command)
{
	transfer_done(&command->transfer);
	buf_done(&command->pending);
	json_decref(command->end);
	json_decref(command->failure);
}

json_t *command_request(char *const *argv)
{
	json_t *rest = json_array();

	for (char *const *word = argv + 1; *word; word++)
		json_array_append_new(rest, json_text(span_of(*word)));
	return json_pack("{s:{s:o, s:o}, s:b}", "process", "cmd", json_text(span_of(argv[0])),
	                 "args", rest, "stdin", false);
}

static int keep_words(struct command *command, bool is_stderr, struct span bytes)
{
	struct buf *said = &command->transfer.answer;

	buf_add(said, span_head(bytes, KIB - buf_len(said)));
	return 0;
}

int command_run(const struct remote *remote, char *const *argv, struct error *err)
{
	CLEANUP(command_done) struct command command = { .output = keep_words };

	command_start(&command, remote, command_request(argv), UNLIMITED);
	while (!command.transfer.is_over)
		transfers_wait(NULL, 0);

	int r = command_outcome(&command, err);
	return r <= 0 ? r
	              : error_set(err, -EIO, "%s failed: %.*s", argv[0],
	                          SPAN_SHOWN(buf_span(&command.transfer.answer)));
}
