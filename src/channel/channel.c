/*
 * Each direction of a stream starts with WINDOW bytes of credit. A frame of data spends its length,
 * and the receiver gives that back once it has delivered the frame, unless the stream is paused.
 * So a reader that stalls holds up its own stream only, and costs at most one window.
 *
 * Frames that cannot go out yet wait, encoded, in their stream's queue.
 */
#include "channel/channel.h"

#include <sys/eventfd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/list.h"
#include "base/loop.h"

#define WINDOW (256 * KIB)
#define READ_SIZE (WINDOW + 32 * KIB)
/* A receiver may wrap each frame in a message, so a window must not hold too many. */
#define COST_MIN 64
#define WORTH_A_CALL (16 * KIB)
/* Streams wait above the first mark. Only a peer that talks and never listens passes the second. */
#define OUT_HIGH (256 * KIB)
#define OUT_MAX (16 * MIB)

struct stream {
	struct list link, waiting_link;
	struct channel *channel;
	uint32_t id;
	const struct stream_ops *ops; /* NULL once finished */
	void *owner;
	struct buf queue;
	size_t credit; /* what we may still send */
	size_t owed;   /* what the peer has sent, and not been given back */
	bool paused, peer_done;
};

struct channel {
	struct watch watch;
	const struct channel_ops *ops;
	void *owner;
	struct buf in, out;
	struct fds in_fds, out_fds;
	int spare_fd;
	struct list streams;
	struct list waiting; /* the streams whose queue is not empty */
	size_t stream_count;
	uint32_t last_stream;
	uint64_t id;
	bool greeted, dispatching, freed;
};

static bool is_agent(const struct channel *channel)
{
	return channel->ops->request != NULL;
}

static void flush(struct channel *channel)
{
	while (watch_active(&channel->watch) && buf_len(&channel->out) > 0) {
		ssize_t sent = socket_send(channel->watch.fd, buf_span(&channel->out),
		                           &channel->out_fds, MSG_DONTWAIT);
		if (sent == -EAGAIN)
			break;
		fds_done(&channel->out_fds);
		if (sent < 0) {
			/* Reading finds the end, after whatever the peer had still to say. */
			shutdown(channel->watch.fd, SHUT_RD);
			buf_done(&channel->out);
			break;
		}
		buf_consume(&channel->out, (size_t)sent);
	}
	if (buf_len(&channel->out) > 0)
		watch_set(&channel->watch, EPOLLIN | EPOLLOUT);
}

/* Sends a large frame from where it is, and copies only what the socket does not take. */
static void put_directly(struct channel *channel, uint32_t stream, uint8_t type, struct span body)
{
	frame_add_head(&channel->out, stream, type, 0, body.len);

	struct span waiting = buf_span(&channel->out);
	struct iovec parts[] = { { (void *)waiting.data, waiting.len },
		                 { (void *)body.data, body.len } };
	const struct msghdr message = { .msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts) };
	/* After a failure, the next flush finds out why. */
	ssize_t result = sendmsg(channel->watch.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
	size_t sent = (size_t)MAX(result, 0);

	buf_consume(&channel->out, sent);
	buf_add(&channel->out, span_after(body, sent - MIN(sent, waiting.len)));
	if (buf_len(&channel->out) > 0)
		watch_set(&channel->watch, EPOLLIN | EPOLLOUT);
}

static void put(struct channel *channel, uint32_t stream, uint8_t type, struct span body,
                struct fds *fds)
{
	if (body.len >= WORTH_A_CALL && !fds && buf_len(&channel->out) == 0 &&
	    watch_active(&channel->watch)) {
		put_directly(channel, stream, type, body);
		return;
	}
	frame_add(&channel->out, stream, type, fds ? fds->count : 0, body);
	while (fds && fds->count > 0)
		fds_push(&channel->out_fds, fds_shift(fds));
	flush(channel);
}

static struct stream *stream_new(struct channel *channel, uint32_t id)
{
	struct stream *stream = NEW(struct stream);

	stream->channel = channel;
	stream->id = id;
	stream->credit = WINDOW;
	list_append(&channel->streams, &stream->link);
	channel->stream_count++;
	return stream;
}

static void stream_free(struct stream *stream)
{
	stream->channel->stream_count--;
	list_remove(&stream->link);
	list_remove(&stream->waiting_link);
	buf_done(&stream->queue);
	free(stream);
}

static void stream_lose(struct stream *stream)
{
	const struct stream_ops *ops = stream->ops;
	void *owner = stream->owner;

	stream_free(stream);
	if (ops)
		ops->lost(owner);
}

static void lose_all(struct channel *channel)
{
	while (!list_empty(&channel->streams))
		stream_lose(CONTAINER_OF(list_shift(&channel->streams), struct stream, link));
}

/* Sends a frame if credit and room allow. */
static bool try_put(struct stream *stream, uint8_t type, struct span body)
{
	size_t cost = frame_is_data(type) ? MAX(body.len, COST_MIN) : 0;

	if (cost > stream->credit || buf_len(&stream->channel->out) > OUT_HIGH)
		return false;
	stream->credit -= cost;
	put(stream->channel, stream->id, type, body, NULL);
	return true;
}

void stream_send(struct stream *stream, uint8_t type, struct span body)
{
	if (frame_is_data(type) && body.len == 0)
		return;
	do {
		struct span piece = frame_is_data(type) ? span_head(body, FRAME_BODY_MAX) : body;

		body = span_after(body, piece.len);
		if (!stream_congested(stream)) {
			if (try_put(stream, type, piece))
				continue;
			list_append(&stream->channel->waiting, &stream->waiting_link);
		}
		frame_add(&stream->queue, stream->id, type, 0, piece);
	} while (body.len > 0);
}

void stream_send_fd(struct stream *stream, uint8_t type, struct span fields, int fd)
{
	struct fds fds = { { fd }, 1 };

	put(stream->channel, stream->id, type, fields, &fds);
}

bool stream_congested(const struct stream *stream)
{
	return buf_len(&stream->queue) > 0;
}

static void send_queued(struct stream *stream)
{
	struct span rest = buf_span(&stream->queue);
	struct frame frame;

	while (frame_take(&rest, SIZE_MAX, &frame) == 0 &&
	       try_put(stream, frame.type, frame.body)) {
		buf_consume(&stream->queue, buf_len(&stream->queue) - rest.len);
		rest = buf_span(&stream->queue);
	}
}

/* Gives each waiting stream one turn. */
static void serve_waiting(struct channel *channel)
{
	for (size_t turns = channel->stream_count; turns > 0 && !list_empty(&channel->waiting);
	     turns--) {
		struct stream *stream =
			CONTAINER_OF(list_shift(&channel->waiting), struct stream, waiting_link);

		send_queued(stream);
		if (stream_congested(stream))
			list_append(&channel->waiting, &stream->waiting_link);
		else if (!stream->ops)
			stream_free(stream);
		else if (stream->ops->drained)
			stream->ops->drained(stream->owner);
	}
}

static void give_credit(struct stream *stream)
{
	AUTO_BUF struct buf body = { 0 };

	/* The sender always keeps enough for its largest frame, so small debts can wait. */
	if (stream->paused || stream->owed < WINDOW / 2)
		return;
	buf_add_be32(&body, (uint32_t)stream->owed);
	stream->owed = 0;
	put(stream->channel, stream->id, FRAME_CREDIT, buf_span(&body), NULL);
}

void stream_pause(struct stream *stream, bool paused)
{
	stream->paused = paused;
	give_credit(stream);
}

struct stream *stream_open(struct channel *channel, uint8_t type, struct span fields,
                           struct fds *fds, const struct stream_ops *ops, void *owner)
{
	if (channel->stream_count == CHANNEL_STREAMS_MAX || !watch_active(&channel->watch))
		return NULL;
	if (++channel->last_stream == 0)
		channel->last_stream = 1;

	struct stream *stream = stream_new(channel, channel->last_stream);
	stream_bind(stream, ops, owner);
	if (fds)
		put(channel, stream->id, type, fields, fds);
	else
		stream_send(stream, type, fields);
	return stream;
}

void stream_bind(struct stream *stream, const struct stream_ops *ops, void *owner)
{
	stream->ops = ops;
	stream->owner = owner;
}

void stream_finish(struct stream *stream, struct span fields)
{
	stream_send(stream, FRAME_DONE, fields);
	stream->ops = NULL;
	if (!stream_congested(stream))
		stream_free(stream);
}

void stream_fail(struct stream *stream, const struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_error(&fields, err);
	stream_finish(stream, buf_span(&fields));
}

void stream_close(struct stream *stream)
{
	if (!stream)
		return;
	if (!stream->peer_done)
		put(stream->channel, stream->id, FRAME_CANCEL, SPAN(""), NULL);
	stream_free(stream);
}

static void send_hello(struct channel *channel)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_VERSION, PROTOCOL_VERSION);
	field_add_number(&fields, FIELD_ID, channel->id);
	put(channel, 0, FRAME_HELLO, buf_span(&fields), NULL);
}

static int receive_hello(struct channel *channel, const struct frame *frame, struct error *err)
{
	uint64_t id = field_number(frame->body, FIELD_ID, 0);

	if (field_number(frame->body, FIELD_VERSION, 0) != PROTOCOL_VERSION)
		return error_set(err, -EPROTO, "a greeting for another version of the protocol");
	if (!is_agent(channel) && (channel->greeted || id != channel->id))
		return error_set(err, -EPROTO, "a greeting that was not asked for");
	channel->greeted = true;
	if (is_agent(channel)) {
		channel->id = id;
		lose_all(channel);
		send_hello(channel);
	} else if (channel->ops->ready) {
		channel->ops->ready(channel->owner);
	}
	return 0;
}

static struct stream *find_stream(struct channel *channel, uint32_t id)
{
	LIST_EACH(link, &channel->streams) {
		struct stream *stream = CONTAINER_OF(link, struct stream, link);

		if (stream->id == id)
			return stream;
	}
	return NULL;
}

static int receive_on_stream(struct stream *stream, struct frame *frame, struct error *err)
{
	uint8_t type = frame->type;
	uint32_t credit;

	if (type == FRAME_CANCEL && is_agent(stream->channel)) {
		stream_lose(stream);
		return 0;
	}
	if (type == FRAME_CREDIT) {
		if (!span_take_be32(&frame->body, &credit) || credit > WINDOW - stream->credit)
			return error_set(err, -EPROTO, "credit for bytes that were never sent");
		stream->credit += credit;
		return 0;
	}
	if (frame_is_data(type)) {
		size_t cost = MAX(frame->body.len, COST_MIN);

		if (frame->body.len == 0)
			return error_set(err, -EPROTO, "an empty frame of data");
		if (cost > WINDOW - stream->owed)
			return error_set(err, -EPROTO, "more data than it had credit for");
		stream->owed += cost;
		give_credit(stream);
	}
	stream->peer_done |= type == FRAME_DONE;
	if (stream->ops && stream->ops->frame(stream->owner, frame) < 0)
		return error_set(err, -EPROTO, "a malformed or misplaced frame of type %u", type);
	return 0;
}

static int receive_frame(struct channel *channel, struct frame *frame, struct error *err)
{
	if (frame->fd_count > 0 && !frame_is_request(frame->type) && frame->type != FRAME_STARTED &&
	    frame->type != FRAME_KERNEL_WANTED)
		return error_set(err, -EPROTO, "descriptors that were not asked for");
	if (frame->type == FRAME_HELLO)
		return receive_hello(channel, frame, err);
	if (!channel->greeted)
		return error_set(err, -EPROTO, "a frame before the greeting");

	struct stream *stream = find_stream(channel, frame->stream);
	/* Frames for a stream that we have left were sent before the peer could know. */
	if (!frame_is_request(frame->type))
		return stream ? receive_on_stream(stream, frame, err) : 0;
	if (!is_agent(channel) || stream ||
	    channel->stream_count >= 2 * (size_t)CHANNEL_STREAMS_MAX)
		return error_set(err, -EPROTO, "a request that it may not make");
	channel->ops->request(channel->owner, stream_new(channel, frame->stream), frame);
	return 0;
}

static int receive_frames(struct channel *channel, struct error *err)
{
	size_t body_max = is_agent(channel) ? FRAME_REQUEST_MAX : FRAME_BODY_MAX;
	struct span rest = buf_span(&channel->in);
	struct frame frame;
	int r;

	while (!channel->freed && (r = frame_take(&rest, body_max, &frame)) != -EAGAIN) {
		if (r == -EMSGSIZE)
			return error_set(err, r, "a frame of more than %zu bytes", body_max);
		if (r < 0 || frame.fd_count > channel->in_fds.count)
			return error_set(err, -EPROTO, "a frame whose parts do not add up");
		while (frame.fds.count < frame.fd_count)
			fds_push(&frame.fds, fds_shift(&channel->in_fds));
		r = receive_frame(channel, &frame, err);
		fds_done(&frame.fds);
		if (r < 0)
			return r;
	}
	buf_consume(&channel->in, buf_len(&channel->in) - rest.len);
	if (buf_len(&channel->out) > OUT_MAX)
		return error_set(err, -ENOBUFS, "frames without reading the replies");
	return 0;
}

static int receive(struct channel *channel, struct error *err)
{
	ssize_t len = socket_receive(channel->watch.fd, buf_reserve(&channel->in, READ_SIZE),
	                             READ_SIZE, &channel->in_fds, NULL, MSG_DONTWAIT);
	if (len == -EAGAIN)
		return 0;
	if (len <= 0)
		return error_set(err, -EPIPE, "the channel to the sandbox was closed");
	buf_commit(&channel->in, (size_t)len);
	/* Closing a socket that lingers would hold up the loop. */
	for (size_t i = 0; i < channel->in_fds.count; i++)
		setsockopt(channel->in_fds.items[i], SOL_SOCKET, SO_LINGER, &(struct linger){ 0 },
		           sizeof(struct linger));

	int r = receive_frames(channel, err);
	if (r < 0)
		error_prefix(err, "the %s broke the protocol",
		             is_agent(channel) ? "host" : "sandbox's agent");
	return r;
}

/* A descriptor that finds no room would end the channel. With this one's, only its request fails.
 */
static int receive_with_room(struct channel *channel, struct error *err)
{
	fd_close(&channel->spare_fd);

	int r = receive(channel, err);
	if (is_agent(channel))
		channel->spare_fd = eventfd(0, EFD_CLOEXEC);
	return r;
}

static void release(struct channel *channel)
{
	buf_done(&channel->in);
	buf_done(&channel->out);
	fds_done(&channel->in_fds);
	fds_done(&channel->out_fds);
	fd_close(&channel->spare_fd);
	free(channel);
}

static void on_ready(struct watch *watch, uint32_t events)
{
	struct channel *channel = CONTAINER_OF(watch, struct channel, watch);
	struct error err;

	channel->dispatching = true;
	int r = events & ~(uint32_t)EPOLLOUT ? receive_with_room(channel, &err) : 0;
	if (r == 0) {
		flush(channel);
		serve_waiting(channel);
		/* Only here, so that a stream that waits for room always gets its turn. */
		if (buf_len(&channel->out) == 0)
			watch_set(watch, EPOLLIN);
	} else if (!channel->freed) {
		watch_close(watch);
		channel->ops->failed(channel->owner, &err);
	}
	channel->dispatching = false;
	if (channel->freed)
		release(channel);
}

struct channel *channel_new(int fd, const struct channel_ops *ops, void *owner)
{
	struct channel *channel = NEW(struct channel);

	channel->spare_fd = -1;
	channel->ops = ops;
	channel->owner = owner;
	list_init(&channel->streams);
	list_init(&channel->waiting);
	/* So that a whole window fits, and its sender need not wait for the reader in between. */
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ WINDOW }, sizeof(int));
	watch_start(&channel->watch, fd, EPOLLIN, on_ready);
	if (!is_agent(channel)) {
		channel->id = clock_unix_ns();
		send_hello(channel);
	}
	return channel;
}

void channel_free(struct channel *channel)
{
	if (!channel)
		return;
	watch_close(&channel->watch);
	lose_all(channel);
	channel->freed = true;
	if (!channel->dispatching)
		release(channel);
}

bool channel_is_clear(const struct channel *channel)
{
	return buf_len(&channel->out) == 0;
}

size_t channel_backlog(const struct channel *channel)
{
	size_t total = 0;

	LIST_EACH(link, &channel->waiting)
		total += buf_len(&CONTAINER_OF(link, struct stream, waiting_link)->queue);
	return total;
}
