/*
 * A channel's tunnel. Its frames go through as they are. The tunnels for a frame's descriptors are
 * opened first, so their stand-ins are waiting, in order, by the time that the frame arrives.
 */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "link/passed.h"

#define READ_SIZE (128 * KIB)
#define WAITING_MAX 1024

struct relay {
	struct tunnel *tunnel;
	struct ledger ledger;
	/* From the socket: parts of frames, and whole ones that may go. */
	struct buf in, ready;
	struct fds in_fds;
	/* To it. */
	int *waiting;
	size_t waiting_count;
	size_t left_of_frame;
	struct fds out_fds;
};

static bool is_inside(const struct relay *relay)
{
	return relay->tunnel->carrier->is_inside;
}

static void on_release(struct ledger *ledger, struct span frames)
{
	struct relay *relay = CONTAINER_OF(ledger, struct relay, ledger);

	buf_add(&relay->ready, frames);
	tunnel_stir(relay->tunnel);
}

static void note_in_place(struct relay *relay, enum passed_field what)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, (uint8_t)what, 1);
	tunnel_note(relay->tunnel, &fields);
}

static struct tunnel *open_passed(struct relay *relay, uint32_t stream, enum tunnel_kind kind,
                                  struct span more, int fd)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, PASSED_CHANNEL, relay->tunnel->id);
	field_add_number(&fields, PASSED_STREAM, stream);
	buf_add(&fields, more);
	return tunnel_open(relay->tunnel->carrier, kind, buf_span(&fields), fd);
}

/* The host passes only a command's pipes. Two that are one must stay so, to keep their order. */
static int pass_inwards(struct relay *relay, const struct frame *frame)
{
	ino_t last_output = 0;

	for (size_t i = 0; i < frame->fd_count; i++) {
		AUTO_CLOSE int fd = fds_shift(&relay->in_fds);
		struct stat st;

		if (fstat(fd, &st) < 0 || !S_ISFIFO(st.st_mode))
			return -EPROTO;
		bool is_input = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
		/* A guest may never let go of the earlier ones. */
		if (tunnel_kind_is_full(relay->tunnel->carrier,
		                        is_input ? TUNNEL_INPUT : TUNNEL_OUTPUT))
			return -EBUSY;
		if (is_input)
			input_begin(open_passed(relay, frame->stream, TUNNEL_INPUT, SPAN(""),
			                        TAKE_FD(fd)));
		else if (st.st_ino == last_output)
			note_in_place(relay, PASSED_AGAIN);
		else
			output_begin(open_passed(relay, frame->stream, TUNNEL_OUTPUT, SPAN(""),
			                         TAKE_FD(fd)));
		last_output = is_input ? 0 : st.st_ino;
	}
	return 0;
}

static void pass_outwards(struct relay *relay, const struct frame *frame)
{
	for (size_t i = 0; i < frame->fd_count; i++) {
		AUTO_CLOSE int fd = fds_shift(&relay->in_fds);
		int family = AF_UNIX;

		if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(int) }) <
		    0) {
			struct span notes = buf_span(ledger_notes(&relay->ledger, frame->stream));
			struct tunnel *tunnel = open_passed(relay, frame->stream, TUNNEL_TERMINAL,
			                                    notes, TAKE_FD(fd));

			terminal_begin(tunnel, notes, relay->tunnel->id,
			               field_number(frame->body, FIELD_PID, 0));
			ledger_add_tunnel(&relay->ledger, frame->stream, tunnel);
		} else if (family != AF_UNIX) {
			open_passed(relay, frame->stream, TUNNEL_PORT, SPAN(""), TAKE_FD(fd));
		} else {
			/* It was for a warm kernel. The agent sees it close, and does without. */
			note_in_place(relay, PASSED_NOTHING);
		}
	}
}

/* The inside sees only the heads of the frames that it delivers. */
static void announce_terminal(struct relay *relay, const struct frame *frame)
{
	uint64_t flags = field_number(frame->body, FIELD_FLAGS, 0);
	AUTO_BUF struct buf fields = { 0 };
	struct span modes;

	if (frame->type != FRAME_SPAWN || !(flags & SPAWN_TERMINAL_ANY))
		return;
	field_add_number(&fields, PASSED_STREAM, frame->stream);
	field_add_number(&fields, FIELD_FLAGS, flags);
	if (field_find(frame->body, FIELD_MODES, &modes))
		field_add(&fields, FIELD_MODES, span_head(modes, KIB));
	tunnel_note(relay->tunnel, &fields);
}

static int take_frames(struct relay *relay)
{
	struct span rest = buf_span(&relay->in), start = rest;
	struct frame frame;
	int r;

	for (; (r = frame_take(&rest, FRAME_REQUEST_MAX, &frame)) == 0; start = rest) {
		struct span bytes = span_head(start, start.len - rest.len);

		if (frame.fd_count > relay->in_fds.count)
			return -EPROTO;
		if (is_inside(relay)) {
			pass_outwards(relay, &frame);
			ledger_pass(&relay->ledger, &frame, bytes);
		} else if (pass_inwards(relay, &frame) == 0) {
			announce_terminal(relay, &frame);
			buf_add(&relay->ready, bytes);
		} else {
			return -EPROTO;
		}
	}
	buf_consume(&relay->in, buf_len(&relay->in) - rest.len);
	return r == -EAGAIN ? 0 : r;
}

static ssize_t read_frames(struct tunnel *tunnel, char *bytes, size_t most)
{
	struct relay *relay = tunnel->state;

	if (buf_len(&relay->ready) == 0) {
		ssize_t len = socket_receive(tunnel->watch.fd, buf_reserve(&relay->in, READ_SIZE),
		                             READ_SIZE, &relay->in_fds, NULL, MSG_DONTWAIT);

		buf_commit(&relay->in, (size_t)MAX(len, 0));

		int r = take_frames(relay);
		if (len <= 0 || r < 0)
			return r < 0 ? r : len;
	}

	struct span piece = span_head(buf_span(&relay->ready), most);
	memcpy(bytes, piece.data, piece.len);
	buf_consume(&relay->ready, piece.len);
	return piece.len > 0 ? (ssize_t)piece.len : -EAGAIN;
}

/* False until its head is whole. */
static bool begin_frame(struct relay *relay, struct span bytes)
{
	struct span rest = bytes;
	uint32_t len, stream;
	uint8_t type, fd_count;

	if (!span_take_be32(&rest, &len) || !span_take_be32(&rest, &stream) ||
	    !span_take_u8(&rest, &type) || !span_take_u8(&rest, &fd_count))
		return false;
	if (fd_count > MIN(relay->waiting_count, FDS_MAX)) {
		tunnel_abort(relay->tunnel);
		return false;
	}
	for (size_t i = 0; i < fd_count; i++) {
		fds_push(&relay->out_fds, relay->waiting[0]);
		memmove(relay->waiting, relay->waiting + 1, --relay->waiting_count * sizeof(int));
	}
	if (type == FRAME_CANCEL)
		ledger_forget(&relay->ledger, stream);
	relay->left_of_frame = bytes.len - rest.len + len;
	return true;
}

static ssize_t write_frames(struct tunnel *tunnel, struct span bytes)
{
	struct relay *relay = tunnel->state;

	if (relay->left_of_frame == 0 && !begin_frame(relay, bytes))
		return 0;

	ssize_t len = socket_send(tunnel->watch.fd, span_head(bytes, relay->left_of_frame),
	                          &relay->out_fds, MSG_DONTWAIT);
	if (len > 0) {
		fds_done(&relay->out_fds);
		relay->left_of_frame -= (size_t)len;
	}
	return len;
}

/* The host has no stream 0, and so passes over the answer. */
bool relay_ask(struct link *link, uint32_t channel, enum frame_type type, struct span fields)
{
	struct tunnel *tunnel = tunnel_find(link, channel);
	AUTO_BUF struct buf frame = { 0 };

	if (!tunnel || tunnel->kind != TUNNEL_CHANNEL)
		return true;
	if (((struct relay *)tunnel->state)->left_of_frame > 0)
		return false;
	frame_add(&frame, 0, (uint8_t)type, 0, fields);

	ssize_t len = socket_send(tunnel->watch.fd, buf_span(&frame), NULL, MSG_DONTWAIT);
	if (len > 0 && (size_t)len < buf_len(&frame))
		tunnel_abort(tunnel);
	return len != -EAGAIN;
}

/* Without its stand-in the frames could not be passed on, so a failure ends the channel. */
static void add_waiting(struct relay *relay, int fd)
{
	if (fd < 0 || relay->waiting_count == WAITING_MAX) {
		fd_close(&fd);
		tunnel_abort(relay->tunnel);
	} else {
		APPEND(relay->waiting, relay->waiting_count) = fd;
	}
}

static int on_note(struct tunnel *tunnel, struct span fields)
{
	struct relay *relay = tunnel->state;
	uint32_t stream = (uint32_t)field_number(fields, PASSED_STREAM, 0);
	AUTO_CLOSE int near_fd = -1;
	int fd = -1;

	if (is_inside(relay) && stream) {
		buf_add(ledger_notes(&relay->ledger, stream), fields);
		return 0;
	}
	if (field_number(fields, PASSED_NOTHING, 0))
		socket_pair(SOCK_STREAM, &near_fd, &fd);
	else if (!is_inside(relay) || !field_number(fields, PASSED_AGAIN, 0))
		return -EPROTO;
	else if (relay->waiting_count > 0)
		fd = fcntl(relay->waiting[relay->waiting_count - 1], F_DUPFD_CLOEXEC, 0);
	add_waiting(relay, fd);
	return 0;
}

static void on_gone(struct tunnel *tunnel)
{
	struct relay *relay = tunnel->state;

	ledger_done(&relay->ledger);
	buf_done(&relay->in);
	buf_done(&relay->ready);
	fds_done(&relay->in_fds);
	fds_done(&relay->out_fds);
	while (relay->waiting_count > 0)
		fd_close(&relay->waiting[--relay->waiting_count]);
	free(relay->waiting);
	free(relay);
}

void relay_begin(struct tunnel *tunnel)
{
	static const struct tunnel_ops ops = { read_frames, write_frames, on_note, on_gone };
	struct relay *relay = NEW(struct relay);

	relay->tunnel = tunnel;
	relay->ledger.release = on_release;
	list_init(&relay->ledger.entries);
	tunnel->ops = &ops;
	tunnel->state = relay;
}

int relay_accept(struct tunnel *tunnel, struct span fields)
{
	int r = tunnel_accept_plainly(tunnel, fields);

	if (r == 0)
		relay_begin(tunnel);
	return r;
}

static int make_stand_in(struct tunnel *tunnel, struct span fields, int *far_fd)
{
	struct link *link = tunnel->carrier;
	int near_fd;

	if (tunnel->kind == TUNNEL_INPUT)
		return input_stand_in(tunnel, far_fd);
	if (tunnel->kind == TUNNEL_OUTPUT)
		return output_stand_in(tunnel, far_fd);
	if (tunnel->kind == TUNNEL_TERMINAL)
		return terminal_stand_in(tunnel, fields, far_fd);

	int r = link->ops->make_pair(link->owner, &near_fd, far_fd);
	if (r == 0)
		tunnel_join(tunnel, near_fd);
	return r;
}

int relay_accept_passed(struct tunnel *tunnel, struct span fields)
{
	struct tunnel *channel =
		tunnel_find(tunnel->carrier, (uint32_t)field_number(fields, PASSED_CHANNEL, 0));
	int far_fd = -1;

	if (!channel || channel->kind != TUNNEL_CHANNEL || channel->is_aborted)
		return -EPIPE;

	struct relay *relay = channel->state;
	int r = make_stand_in(tunnel, fields, &far_fd);
	add_waiting(relay, r < 0 ? r : far_fd);
	if (r == 0 && is_inside(relay))
		ledger_add_tunnel(&relay->ledger, (uint32_t)field_number(fields, PASSED_STREAM, 0),
		                  tunnel);
	return r;
}
