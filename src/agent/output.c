#include "agent/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/loop.h"

/* More than the kernel holds for a terminal, of which FIONREAD counts only a part. */
#define TERMINAL_HOLDS (128 * KIB)

struct lane {
	struct watch watch;
	struct output *output;
	uint8_t frame_type;
};

struct output {
	struct lane lanes[2];
	struct stream *stream;
	output_fn *take;
	void (*closed)(void *owner);
	void *taker, *owner;
	bool held, released;
};

static bool has_ended(const struct output *output)
{
	return !watch_active(&output->lanes[0].watch) && !watch_active(&output->lanes[1].watch);
}

static void set_pace(struct output *output)
{
	bool waits = output->held || (output->stream && stream_congested(output->stream));

	ARRAY_EACH(lane, output->lanes)
		watch_set(&lane->watch, waits ? 0 : EPOLLIN);
}

void output_direct(struct output *output, struct stream *stream)
{
	output->stream = stream;
	set_pace(output);
}

void output_divert(struct output *output, output_fn *take, void *owner)
{
	output->take = take;
	output->taker = owner;
}

void output_hold(struct output *output, bool held)
{
	output->held = held;
	set_pace(output);
}

static ssize_t forward(struct lane *lane, size_t most)
{
	static char bytes[FRAME_BODY_MAX];
	ssize_t len = read(lane->watch.fd, bytes, MIN(most, sizeof(bytes)));
	struct output *output = lane->output;

	if (len > 0 && output->take)
		output->take(output->taker, lane->frame_type, (struct span){ bytes, (size_t)len });
	else if (len > 0 && output->stream)
		stream_send(output->stream, lane->frame_type, (struct span){ bytes, (size_t)len });
	return len;
}

static void on_readable(struct watch *watch, uint32_t events)
{
	struct lane *lane = CONTAINER_OF(watch, struct lane, watch);
	struct output *output = lane->output;
	ssize_t len = forward(lane, SIZE_MAX);

	if (len == 0 || (len < 0 && errno != EAGAIN))
		watch_close(watch);
	if (!has_ended(output))
		set_pace(output);
	else if (output->released)
		free(output);
	else if (output->closed)
		output->closed(output->owner);
}

void output_flush(struct output *output)
{
	ARRAY_EACH(lane, output->lanes) {
		int waiting = 0;

		/* Only what is there now, or a writer in the background could keep us here. */
		if (watch_active(&lane->watch) && lane->frame_type == FRAME_TERMINAL)
			waiting = TERMINAL_HOLDS;
		else if (watch_active(&lane->watch))
			ioctl(lane->watch.fd, FIONREAD, &waiting);
		for (ssize_t len; waiting > 0 && (len = forward(lane, (size_t)waiting)) > 0;)
			waiting -= (int)len;
	}
}

bool output_await_end(struct output *output, void (*closed)(void *owner), void *owner)
{
	output->closed = closed;
	output->owner = owner;
	return has_ended(output);
}

void output_release(struct output *output)
{
	if (!output)
		return;
	output->released = true;
	output->held = false;
	output->take = NULL;
	if (output->lanes[0].frame_type == FRAME_TERMINAL)
		watch_close(&output->lanes[0].watch);
	output_direct(output, NULL);
	if (has_ended(output))
		free(output);
}

static void add_lane(struct output *output, struct lane *lane, int fd, uint8_t frame_type)
{
	lane->output = output;
	lane->frame_type = frame_type;
	watch_start(&lane->watch, fd, EPOLLIN, on_readable);
}

struct output *output_new_terminal(int master_fd)
{
	struct output *output = NEW(struct output);

	add_lane(output, &output->lanes[0], master_fd, FRAME_TERMINAL);
	return output;
}

int output_new(const struct user *user, struct output **out, int *stdout_fd, int *stderr_fd)
{
	struct output *output = NEW(struct output);
	int *write_ends[] = { stdout_fd, stderr_fd }, ends[2];

	for (int i = 0; i < 2; i++) {
		int r = user_make_pipe(user, ends);

		if (r < 0) {
			output_release(output);
			return r;
		}
		fd_set_nonblocking(ends[0]);
		*write_ends[i] = ends[1];
		add_lane(output, &output->lanes[i], ends[0], i == 0 ? FRAME_DATA : FRAME_STDERR);
	}
	*out = output;
	return 0;
}
