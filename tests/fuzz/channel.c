/*
 * The input is all that a peer says after its greeting, and is said once to each end of a channel.
 * Whatever it is, the channel must fail once, with a cause, and end each of its streams once.
 */
#include "channel/channel.h"

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/loop.h"
#include "fuzz/target.h"

/* It fits the socket's buffer, so it can be sent before anything reads. */
#define INPUT_MAX (64 * KIB)
#define HOST_STREAMS 3

struct party {
	struct stream *stream;
};

static size_t open_streams, failures;

static void read_fields(struct span fields)
{
	AUTO_FREE char *path = field_text(fields, FIELD_PATH);
	AUTO_STRV struct strv args = { 0 };
	struct error err;

	REQUIRE(!path || strlen(path) < fields.len);
	field_list(fields, FIELD_ARG, &args);
	int r = field_error(fields, &err);
	REQUIRE(r <= 0 && r > -4096);
}

static void on_lost(void *owner)
{
	open_streams--;
	free(owner);
}

static int on_frame(void *owner, struct frame *frame)
{
	struct party *party = owner;

	read_fields(frame->body);
	if (frame->type == FRAME_DONE) {
		stream_close(party->stream);
		on_lost(party);
	} else if (frame->type == FRAME_END) {
		stream_finish(party->stream, frame->body);
		on_lost(party);
	} else if (frame->type == FRAME_STARTED) {
		stream_pause(party->stream, frame->body.len > 0);
	} else if (frame_is_data(frame->type)) {
		stream_send(party->stream, frame->type, frame->body);
	} else if (frame->type != FRAME_ENTRY) {
		return -EPROTO;
	}
	return 0;
}

/* One stream in three has more to send than it has credit for. */
static void adopt(struct stream *stream)
{
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	static const char plenty[300 * KIB];
	struct party *party = NEW(struct party);

	party->stream = stream;
	stream_bind(stream, &ops, party);
	if (++open_streams == HOST_STREAMS)
		stream_send(stream, FRAME_DATA, (struct span){ plenty, sizeof(plenty) });
}

static void on_request(void *owner, struct stream *stream, struct frame *frame)
{
	read_fields(frame->body);
	adopt(stream);
}

static void on_failed(void *owner, const struct error *err)
{
	REQUIRE(err->code < 0 && err->text[0] != '\0');
	failures++;
}

static void greet_agent(int peer_fd)
{
	AUTO_BUF struct buf fields = { 0 }, hello = { 0 };

	field_add_number(&fields, FIELD_VERSION, PROTOCOL_VERSION);
	frame_add(&hello, 0, FRAME_HELLO, 0, buf_span(&fields));
	REQUIRE(fd_write_all(peer_fd, buf_span(&hello)) == 0);
}

static void greet_host(int peer_fd, struct channel *channel)
{
	AUTO_BUF struct buf hello = { 0 };

	REQUIRE(fd_read_into(peer_fd, &hello, KIB) > 0);
	REQUIRE(fd_write_all(peer_fd, buf_span(&hello)) == 0);
	for (int i = 0; i < HOST_STREAMS; i++)
		adopt(stream_open(channel, FRAME_SPAWN, SPAN(""), NULL, NULL, NULL));
}

static void say_to(const struct channel_ops *ops, struct span input)
{
	AUTO_CLOSE int peer_fd = -1;
	int fd;

	REQUIRE(socket_pair(SOCK_STREAM, &fd, &peer_fd) == 0);
	struct channel *channel = channel_new(fd, ops, NULL);
	if (ops->request)
		greet_agent(peer_fd);
	else
		greet_host(peer_fd, channel);
	REQUIRE(fd_write_all(peer_fd, input) == 0);
	shutdown(peer_fd, SHUT_WR);

	for (failures = 0; failures == 0;)
		loop_run_once();
	channel_free(channel);
	REQUIRE(failures == 1 && open_streams == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct channel_ops host = { .failed = on_failed };
	static const struct channel_ops agent = { .request = on_request, .failed = on_failed };
	static bool has_loop;
	struct span input = { (const char *)data, MIN(size, INPUT_MAX) };

	if (!TAKE(has_loop, true))
		REQUIRE(loop_init() == 0);
	say_to(&host, input);
	say_to(&agent, input);
	return 0;
}
