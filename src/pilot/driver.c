/* The line to the driver, which is as hostile as the VMM beside it. */
#include "base/loop.h"
#include "pilot/pilot.h"

#define INQUEST_WITHIN_MS 3000
#define CONSOLE_SHOWN 600

static struct watch line;
static bool awaits_reply;
static struct timer inquest;
static struct error cause; /* none, while all is well */

static void on_inquest_late(struct timer *timer)
{
	pilot_end(&cause);
}

static _Noreturn void conclude(struct span fields)
{
	struct span console;

	/* The end of the VMM explains a closed link, but only follows from a hang. */
	if (cause.code != -ETIMEDOUT && field_error(fields, &cause) < 0)
		pilot_end(&cause);
	if (!cause.code)
		cause = (struct error){ -EPIPE, "the sandbox's virtual machine has ended" };
	if (field_find(fields, FIELD_CONSOLE, &console) && console.len > 0) {
		console = span_after(console, console.len - MIN(console.len, CONSOLE_SHOWN));
		error_append(&cause, "; its last words: %.*s", (int)console.len, console.data);
	}
	pilot_end(&cause);
}

static void on_message(struct watch *watch, uint32_t events)
{
	static char bytes[DRIVER_MESSAGE_MAX];
	AUTO_FDS struct fds fds = { 0 };
	ssize_t len = socket_receive(watch->fd, bytes, sizeof(bytes), &fds, NULL, MSG_DONTWAIT);
	struct span fields = { bytes, (size_t)MAX(len, 0) };

	if (len == -EAGAIN)
		return;
	/* A reply may be empty, and then differs from the end only by that. */
	if (len < 0 || (len == 0 && events & EPOLLHUP) || timer_active(&inquest) ||
	    !TAKE(awaits_reply, false))
		conclude(fields);
	/* If the driver is about to exit, this was its last word. */
	cause.code = field_error(fields, &cause);
	requests_hear_driver(fields, &fds);
}

void driver_begin(void)
{
	watch_start(&line, PILOT_DRIVER_FD, EPOLLIN, on_message);
}

static int send_request(enum driver_request request, struct span fields)
{
	AUTO_BUF struct buf message = { 0 };

	field_add_number(&message, FIELD_DRIVER_REQUEST, request);
	buf_add(&message, fields);
	return (int)MIN(socket_send(line.fd, buf_span(&message), NULL, MSG_DONTWAIT), 0);
}

void driver_ask(enum driver_request request, struct span fields)
{
	int r = send_request(request, fields);
	struct error err;

	awaits_reply = true;
	if (r == 0)
		return;
	error_format(&err, r, true, "cannot ask the driver of the sandbox's virtual machine");
	driver_inquest(&err);
}

void driver_inquest(const struct error *err)
{
	if (timer_active(&inquest))
		return;
	cause = *err;
	if (err->code == -ETIMEDOUT)
		send_request(DRIVER_EXPLAIN, SPAN(""));
	timer_start(&inquest, INQUEST_WITHIN_MS, on_inquest_late);
}
