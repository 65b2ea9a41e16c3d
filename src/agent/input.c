/*
 * Writers take turns in the order in which they came to have something to write. One that waits
 * gives no credit, so it holds about a window, and the rest stays with its sender.
 */
#include "agent/input.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/list.h"
#include "base/loop.h"
#include "channel/keys.h"

struct writer {
	struct list turn; /* zeroed while it has nothing to do */
	struct input *input;
	struct stream *stream;
	struct buf pending;
	uint64_t flags;
	bool has_ended;
};

struct input {
	struct watch watch;
	struct timer next_turn;
	struct list turns;
	size_t count;
	bool is_terminal, released;
	int slave_fd;
	void (*pressed)(void *owner, int signal);
	void *owner;
};

static void writer_free(struct writer *writer)
{
	writer->input->count--;
	list_remove(&writer->turn);
	buf_done(&writer->pending);
	free(writer);
}

/* With NULL, it has succeeded. */
static void conclude(struct writer *writer, const char *objection)
{
	struct error err;

	if (objection) {
		error_format(&err, -EPIPE, false, "%s", objection);
		stream_fail(writer->stream, &err);
	} else {
		stream_finish(writer->stream, SPAN(""));
	}
	writer_free(writer);
}

/* False if it must wait for room. Otherwise all is written, or the descriptor is closed. */
static bool write_pending(struct writer *writer)
{
	struct input *input = writer->input;
	struct watch *watch = &input->watch;

	while (watch_active(watch) && buf_len(&writer->pending) > 0) {
		struct span bytes = buf_span(&writer->pending);
		size_t plain =
			input->pressed ? keys_count_plain(input->slave_fd, bytes) : bytes.len;
		ssize_t len = plain > 0 ? write(watch->fd, bytes.data, plain) : 1;

		if (plain == 0 && input->pressed)
			input->pressed(input->owner, keys_press(input->slave_fd, bytes.data[0]));
		if (len < 0 && errno == EAGAIN) {
			watch_set(watch, EPOLLOUT);
			return false;
		}
		if (len <= 0)
			watch_close(watch);
		else
			buf_consume(&writer->pending, (size_t)len);
	}
	watch_set(watch, 0);
	return true;
}

/* False if the writer keeps its turn. */
static bool take_turn(struct writer *writer)
{
	struct input *input = writer->input;

	if (!write_pending(writer))
		return false;
	if (buf_len(&writer->pending) > 0) {
		conclude(writer, input->released
		                         ? "the command ended before it took all of this input"
		                         : "the command's stdin is closed, or was never open; "
		                           "start it with stdin set to true");
	} else if (writer->has_ended) {
		if (writer->flags & INPUT_CLOSE)
			watch_close(&input->watch);
		conclude(writer, NULL);
	} else {
		stream_pause(writer->stream, false);
		if (writer->flags & INPUT_WHOLE)
			return false;
		list_remove(&writer->turn);
	}
	return true;
}

static void advance(struct input *input)
{
	timer_stop(&input->next_turn);
	LIST_EACH(link, &input->turns)
		if (!take_turn(CONTAINER_OF(link, struct writer, turn)))
			return;
	watch_set(&input->watch, 0);
	if (input->released && input->count == 0)
		free(input);
}

static void on_writable(struct watch *watch, uint32_t events)
{
	advance(CONTAINER_OF(watch, struct input, watch));
}

static void on_next_turn(struct timer *timer)
{
	advance(CONTAINER_OF(timer, struct input, next_turn));
}

static int on_frame(void *owner, struct frame *frame)
{
	struct writer *writer = owner;
	struct input *input = writer->input;
	bool is_typed = frame->type == FRAME_TERMINAL;

	if (writer->has_ended ||
	    (!is_typed && frame->type != FRAME_DATA && frame->type != FRAME_END))
		return -EPROTO;
	if (!writer->turn.next)
		list_append(&input->turns, &writer->turn);
	if (frame->type == FRAME_END) {
		writer->has_ended = true;
	} else if (is_typed != input->is_terminal) {
		conclude(writer, is_typed ? "the command has no terminal; send this to its stdin"
		                          : "the command has a terminal; send this to its pty");
	} else {
		buf_add(&writer->pending, frame->body);
		stream_pause(writer->stream, true);
	}
	advance(input);
	return 0;
}

static void on_lost(void *owner)
{
	struct input *input = ((struct writer *)owner)->input;

	writer_free(owner);
	/* Not at once: the next writer may be about to be lost with the same channel. */
	timer_start(&input->next_turn, 0, on_next_turn);
}

struct input *input_new(int fd, bool is_terminal)
{
	struct input *input = NEW(struct input);

	list_init(&input->turns);
	input->is_terminal = is_terminal;
	if (fd >= 0)
		watch_start(&input->watch, fd, 0, on_writable);
	return input;
}

void input_catch_keys(struct input *input, int slave_fd, void (*pressed)(void *owner, int signal),
                      void *owner)
{
	input->slave_fd = slave_fd;
	input->pressed = pressed;
	input->owner = owner;
}

void input_admit(struct input *input, struct stream *stream, uint64_t flags)
{
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	struct error err;

	if (input->count == WRITERS_MAX) {
		error_format(&err, -EBUSY, false,
		             "%d calls are writing to this command, which is the most; wait until "
		             "it has read their input",
		             WRITERS_MAX);
		stream_fail(stream, &err);
		return;
	}
	struct writer *writer = NEW(struct writer);
	writer->input = input;
	writer->stream = stream;
	writer->flags = flags;
	input->count++;
	stream_bind(stream, &ops, writer);
	if (flags & INPUT_CLOSE && input->is_terminal)
		conclude(writer, "a terminal cannot be closed; send it Ctrl-D (0x04) instead");
	else
		stream_send(stream, FRAME_STARTED, SPAN(""));
}

void input_release(struct input *input)
{
	if (!input)
		return;
	watch_close(&input->watch);
	input->released = true;
	advance(input);
}
