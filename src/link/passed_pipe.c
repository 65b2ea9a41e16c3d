/*
 * A command's pipes. One that does not read its stdin must leave it for the next, as in
 * `... | while read`. So the outside only copies the first piece, and takes from the host's pipe as
 * much as the inside says was read. A command that has read all of that gets the rest unasked.
 *
 * A command's end is not told before its output is in the host's pipe. So that this does not depend
 * on who reads there, that pipe then grows to hold what is left.
 */
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "link/passed.h"

#define LOOK_AGAIN_MAX_MS 100
/* The largest that Linux lets an ordinary user have, by default. */
#define PIPE_SIZE_MAX MIB

struct input {
	struct tunnel *tunnel;
	size_t first_piece; /* its length, until it is accounted for */
	bool flows;
	struct timer look;
	uint64_t shown_ms;
};

static void on_gone(struct tunnel *tunnel)
{
	struct input *input = tunnel->state;

	timer_stop(&input->look);
	free(input);
}

static void begin(struct tunnel *tunnel, const struct tunnel_ops *ops)
{
	struct input *input = NEW(struct input);

	input->tunnel = tunnel;
	tunnel->ops = ops;
	tunnel->state = input;
}

static ssize_t peek(int fd, char *bytes, size_t most)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;

	AUTO_CLOSE int reading_fd = ends[0], writing_fd = ends[1];
	ssize_t len = tee(fd, writing_fd, most, SPLICE_F_NONBLOCK);
	return len > 0 ? read(reading_fd, bytes, (size_t)len) : len;
}

static ssize_t read_input(struct tunnel *tunnel, char *bytes, size_t most)
{
	struct input *input = tunnel->state;
	ssize_t len = input->flows ? read(tunnel->watch.fd, bytes, most)
	                           : peek(tunnel->watch.fd, bytes, MIN(most, PIPE_BUF));

	if (len > 0 && !input->flows) {
		input->first_piece = (size_t)len;
		tunnel->holds_back = true;
	}
	return len < 0 ? last_errno() : len;
}

static int on_account(struct tunnel *tunnel, struct span fields)
{
	struct input *input = tunnel->state;
	uint64_t len = field_number(fields, FIELD_SIZE, 0);
	char bytes[PIPE_BUF];

	if (len > TAKE(input->first_piece, 0) || input->flows)
		return -EPROTO;
	if (read(tunnel->watch.fd, bytes, len) < 0)
		tunnel_abort(tunnel);
	input->flows = true;
	tunnel->holds_back = field_number(fields, PASSED_IS_LAST, 0);
	return 0;
}

void input_begin(struct tunnel *tunnel)
{
	static const struct tunnel_ops ops = { read_input, NULL, on_account, on_gone };

	begin(tunnel, &ops);
}

static size_t count_unread(const struct input *input)
{
	int unread = 0;

	ioctl(input->tunnel->watch.fd, FIONREAD, &unread);
	return MIN((size_t)unread, input->first_piece);
}

static void account(struct input *input, bool is_last)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_SIZE, input->first_piece - count_unread(input));
	field_add_number(&fields, PASSED_IS_LAST, is_last);
	tunnel_note(input->tunnel, &fields);
	timer_stop(&input->look);
	input->flows = true;
}

/* No event says that a pipe has been emptied. */
static void on_look(struct timer *timer)
{
	struct input *input = CONTAINER_OF(timer, struct input, look);
	uint64_t waited_ms = clock_monotonic_ms() - input->shown_ms;

	if (count_unread(input) == 0)
		account(input, false);
	else
		timer_start(timer, MIN(1 + waited_ms / 8, LOOK_AGAIN_MAX_MS), on_look);
}

static ssize_t write_input(struct tunnel *tunnel, struct span bytes)
{
	struct input *input = tunnel->state;
	ssize_t len = write(tunnel->watch.fd, bytes.data, bytes.len);

	if (len > 0 && !input->flows) {
		input->first_piece += (size_t)len;
		input->shown_ms = clock_monotonic_ms();
		timer_start(&input->look, 1, on_look);
	}
	return len < 0 ? last_errno() : len;
}

void input_conclude(struct tunnel *tunnel)
{
	struct input *input = tunnel->state;

	if (!input->flows && input->first_piece > 0)
		account(input, true);
	tunnel_abort(tunnel);
}

static ssize_t write_last_output(struct tunnel *tunnel, struct span bytes)
{
	int fd = tunnel->watch.fd;

	for (;;) {
		ssize_t len = write(fd, bytes.data, bytes.len);

		if (len >= 0 || errno != EAGAIN)
			return len < 0 ? last_errno() : len;

		int size = fcntl(fd, F_GETPIPE_SZ);
		if ((size_t)size >= PIPE_SIZE_MAX || fcntl(fd, F_SETPIPE_SZ, 2 * size) < 0)
			return -EAGAIN;
	}
}

static int on_command_ended(struct tunnel *tunnel, struct span fields)
{
	static const struct tunnel_ops ops = { .write = write_last_output };

	tunnel->ops = &ops;
	return 0;
}

void output_begin(struct tunnel *tunnel)
{
	static const struct tunnel_ops ops = { .note = on_command_ended };

	tunnel->ops = &ops;
}

void output_flush(struct tunnel *tunnel)
{
	int unread = PIPE_SIZE_MAX;

	ioctl(tunnel->watch.fd, FIONREAD, &unread);
	tunnel_note(tunnel, &(struct buf){ 0 });
	tunnel_flush(tunnel, (size_t)unread);
}

/* The guest is not the pipe's owner, yet must be able to open /dev/stdout. */
static int join_pipe(struct tunnel *tunnel, int near_end, int *far_fd)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return last_errno();
	fchmod(ends[0], 0666);
	tunnel_join(tunnel, ends[near_end]);
	*far_fd = ends[!near_end];
	return 0;
}

int input_stand_in(struct tunnel *tunnel, int *far_fd)
{
	static const struct tunnel_ops ops = { NULL, write_input, NULL, on_gone };

	begin(tunnel, &ops);
	return join_pipe(tunnel, 1, far_fd);
}

int output_stand_in(struct tunnel *tunnel, int *far_fd)
{
	return join_pipe(tunnel, 0, far_fd);
}
