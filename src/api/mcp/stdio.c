#include "api/mcp/stdio.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"

#define LOOK_EVERY_MS 500
#define EARLY_CALLS_MAX 64

static const struct policy *policy;
static struct mcp_client client = { .name = "stdio", .idle_ms = UNLIMITED };
static struct error failure;
static struct watch input;
static struct timer timer;
static struct buf line;
static int in_fd = -1, out_fd = -1;
static json_t *early; /* calls that wait for the fleet; NULL once they need not */
static size_t pending;
static bool has_heard, is_skipping, has_ended, is_deaf;

/* Takes over the message, which may be NULL. */
static void send_message(json_t *message)
{
	AUTO_BUF struct buf text = { 0 };

	if (!message)
		return;
	json_add_ascii(&text, message);
	json_decref(message);
	buf_add_u8(&text, '\n');
	is_deaf |= fd_write_all(out_fd, buf_span(&text)) < 0;
}

static void on_reply(void *owner, json_t *response)
{
	pending--;
	send_message(json_incref(response));
}

static json_t *refuse_call(const struct mcp_message *request, const char *why)
{
	return mcp_result(request, json_pack("{s:[{s:s, s:o}], s:b}", "content", "type", "text",
	                                     "text", json_text(span_of(why)), "isError", true));
}

/* Returns what there is to say at once. */
static json_t *take_message(json_t *whole)
{
	struct mcp_message message;
	json_t *refusal = mcp_read(whole, &message);

	if (refusal)
		return refusal;
	if (message.id && strcmp(message.method, "tools/call") != 0)
		return mcp_answer(&message, policy);
	if (early && json_array_size(early) < EARLY_CALLS_MAX) {
		json_array_append(early, whole);
	} else if (!message.id) {
		mcp_notify(&client, &message);
	} else if (!client.fleet) {
		return refuse_call(&message,
		                   early ? "hutch is still starting; try again" : failure.text);
	} else {
		pending++;
		mcp_call_start(&client, &message, on_reply, NULL);
	}
	return NULL;
}

static void end_line(void)
{
	AUTO_BUF struct buf text = TAKE(line, (struct buf){ 0 });
	AUTO_JSON json_t *whole = NULL;
	struct error err;

	if (TAKE(is_skipping, false))
		send_message(mcp_error(NULL, RPC_INVALID, "a message may have 16M; this had more"));
	else if (strspn(buf_string(&text), " \t\r") == buf_len(&text))
		return;
	else if (json_parse_object(buf_span(&text), JSON_ALLOW_NUL, &whole, &err) < 0)
		send_message(mcp_error(NULL, RPC_NOT_JSON, "%s", err.text));
	else
		send_message(take_message(whole));
	has_heard = true;
}

static void add_to_line(struct span bytes)
{
	is_skipping |= buf_len(&line) + bytes.len > MCP_MESSAGE_MAX;
	if (is_skipping)
		buf_done(&line);
	else
		buf_add(&line, bytes);
}

/* A client that has died must not be waited for. */
static void on_look(struct timer *again)
{
	is_deaf |= poll(&(struct pollfd){ .fd = out_fd }, 1, 0) > 0;
	timer_start(again, LOOK_EVERY_MS, on_look);
}

static void read_some(void)
{
	AUTO_BUF struct buf got = { 0 };
	ssize_t len = fd_read_into(in_fd, &got, 64 * KIB);
	struct span rest = buf_span(&got), end;

	while (span_take_until(&rest, '\n', &end)) {
		add_to_line(end);
		end_line();
	}
	add_to_line(rest);
	if (len > 0 || len == -EAGAIN || len == -EINTR)
		return;
	end_line();
	has_ended = true;
	watch_release(&input);
	timer_start(&timer, 0, on_look);
}

static void on_input(struct watch *watch, uint32_t events)
{
	read_some();
}

/* A file cannot be watched, and is always ready. */
static void on_turn(struct timer *again)
{
	timer_start(again, 0, on_turn);
	read_some();
}

int mcp_stdio_begin(const struct policy *given, struct error *err)
{
	AUTO_CLOSE int null_fd = fd_open(AT_FDCWD, "/dev/null", O_RDONLY, 0);
	struct stat st;

	policy = given;
	early = json_array();
	in_fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	out_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (in_fd < 0 || out_fd < 0 || fstat(in_fd, &st) < 0 || dup2(null_fd, STDIN_FILENO) < 0 ||
	    dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		return error_errno(err, "cannot take over stdin and stdout");
	if (S_ISFIFO(st.st_mode) || S_ISSOCK(st.st_mode) || isatty(in_fd))
		watch_start(&input, in_fd, EPOLLIN, on_input);
	else
		timer_start(&timer, 0, on_turn);
	return 0;
}

bool mcp_stdio_has_heard(void)
{
	return has_heard;
}

void mcp_stdio_serve(struct fleet *fleet, const struct error *err)
{
	AUTO_JSON json_t *waiting = TAKE_PTR(early);
	json_t *whole;
	size_t i;

	client.fleet = fleet;
	if (!fleet)
		error_format(&failure, err->code, false, "hutch cannot make sandboxes: %s",
		             err->text);
	json_array_foreach(waiting, i, whole)
		send_message(take_message(whole));
}

bool mcp_stdio_is_over(void)
{
	return is_deaf || (has_ended && pending == 0 && json_array_size(early) == 0);
}

void mcp_stdio_done(void)
{
	mcp_cancel_all(&client);
	watch_release(&input);
	timer_stop(&timer);
	buf_done(&line);
	json_decref(TAKE_PTR(early));
	fd_close(&in_fd);
	fd_close(&out_fd);
}
