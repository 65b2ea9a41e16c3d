/*
 * A guest is saved with its end of the link in it, and restored under a pilot that has never seen
 * it. So before a save the two ends fall silent in turn: the outside says PARK, the inside finishes
 * what it was saying and says PARK too. Nothing is then in any buffer of the transport, which may
 * be lost or replaced. The next HELLO tells the inside, by its id, whether its tunnels still lead
 * anywhere.
 */
#include <sys/random.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "link/wire.h"

#define READ_SIZE (128 * KIB)
/* Tunnels wait above the first mark. Only a peer that talks and never listens passes the second. */
#define OUT_HIGH (128 * KIB)
#define OUT_MAX (2 * FRAME_REQUEST_MAX)
#define RETRY_MS 10

static void drop_transport(struct link *link)
{
	watch_close(&link->reading);
	watch_close(&link->writing);
	buf_done(&link->in);
	buf_done(&link->out);
	timer_stop(&link->flush);
	timer_stop(&link->retry);
	link->state = LINK_PARKED;
}

static void fail(struct link *link, const struct error *err)
{
	drop_transport(link);
	link->ops->failed(link->owner, err);
}

static void flush(struct link *link)
{
	ssize_t len = 0;

	while (len >= 0 && buf_len(&link->out) > 0) {
		len = write(link->writing.fd, buf_span(&link->out).data, buf_len(&link->out));
		buf_consume(&link->out, (size_t)MAX(len, 0));
	}
	/* Reading finds the end, after whatever the peer had still to say. */
	if (len < 0 && errno != EAGAIN && errno != EINTR)
		buf_done(&link->out);
	watch_set(&link->writing, buf_len(&link->out) > 0 ? EPOLLOUT : 0);
	if (link_has_room(link))
		tunnels_find_room(link);
}

static void on_flush_due(struct timer *timer)
{
	flush(CONTAINER_OF(timer, struct link, flush));
}

static void on_writable(struct watch *watch, uint32_t events)
{
	flush(CONTAINER_OF(watch, struct link, writing));
}

void link_put(struct link *link, uint32_t stream, enum wire_type type, uint8_t kind,
              struct span body)
{
	bool runs = link->state == LINK_RUNNING;

	frame_add(runs ? &link->out : &link->held, stream, (uint8_t)type, kind, body);
	/* One write for each turn of the loop, since each may cost an exit from the guest. */
	if (runs && !timer_active(&link->flush))
		timer_start(&link->flush, 0, on_flush_due);
}

bool link_has_room(const struct link *link)
{
	return link->state == LINK_RUNNING && buf_len(&link->out) < OUT_HIGH;
}

static void greet(struct link *link)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_VERSION, LINK_VERSION);
	field_add_number(&fields, FIELD_ID, link->id);
	link->state = LINK_RUNNING;
	link_put(link, 0, WIRE_HELLO, 0, buf_span(&fields));
	buf_add(&link->out, buf_span(&link->held));
	buf_done(&link->held);
}

static int receive_hello(struct link *link, const struct frame *frame)
{
	uint64_t id = field_number(frame->body, FIELD_ID, 0);
	bool is_new = id != link->id;

	if (field_number(frame->body, FIELD_VERSION, 0) != LINK_VERSION || id == 0)
		return -EPROTO;
	if (!link->is_inside)
		return TAKE(link->is_answered, true) || is_new ? -EPROTO : 0;
	if (link->state != LINK_PARKED)
		return -EPROTO;
	if (is_new && link->id != 0) {
		tunnels_break(link);
		buf_done(&link->held);
	}
	link->id = id;
	timer_stop(&link->retry);
	watch_set(&link->reading, EPOLLIN);
	greet(link);
	if (link->ops->greeted)
		link->ops->greeted(link->owner, is_new);
	return 0;
}

static void on_retry(struct timer *timer);

static int receive_park(struct link *link)
{
	if (link->is_inside) {
		link_put(link, 0, WIRE_PARK, 0, SPAN(""));
		timer_start(&link->retry, RETRY_MS, on_retry);
	} else if (link->state != LINK_PARKING) {
		return -EPROTO;
	}
	link->state = LINK_PARKED;
	return 0;
}

static int receive_frame(struct link *link, struct frame *frame)
{
	if (frame->type == WIRE_HELLO)
		return receive_hello(link, frame);
	if (link->state == LINK_PARKED || (!link->is_inside && !link->is_answered))
		return -EPROTO;
	if (frame->type == WIRE_PARK)
		return receive_park(link);
	if (frame->type == WIRE_MESSAGE)
		return frame->stream > UINT8_MAX
		               ? -EPROTO
		               : link->ops->message(link->owner, (uint8_t)frame->stream,
		                                    frame->body);
	if (frame->type != WIRE_PING)
		return tunnels_receive(link, frame);
	if (link->is_inside)
		link_put(link, 0, WIRE_PING, 0, SPAN(""));
	return 0;
}

static int receive_frames(struct link *link, struct error *err)
{
	size_t body_max = link->is_inside ? FRAME_REQUEST_MAX : FRAME_BODY_MAX;
	struct span rest = buf_span(&link->in);
	struct frame frame;
	int r;

	while ((r = frame_take(&rest, body_max, &frame)) != -EAGAIN) {
		if (r < 0)
			return error_set(err, -EPROTO,
			                 "a frame that is too long, or does not add up");
		if (receive_frame(link, &frame) < 0)
			return error_set(err, -EPROTO, "a malformed or misplaced frame of type %u",
			                 frame.type);
		if (buf_len(&link->out) + buf_len(&link->held) > OUT_MAX)
			return error_set(err, -ENOBUFS, "frames without reading the replies");
	}
	buf_consume(&link->in, buf_len(&link->in) - rest.len);
	return 0;
}

/* While a guest is saved and restored, its transport may break, or just seem to. */
static void await_transport(struct link *link)
{
	if (link->dial)
		drop_transport(link);
	else
		watch_set(&link->reading, 0);
	timer_start(&link->retry, link->dial ? 0 : RETRY_MS, on_retry);
}

static void receive(struct link *link)
{
	ssize_t len = fd_read_into(link->reading.fd, &link->in, READ_SIZE);
	struct error err;

	if (len == -EAGAIN)
		return;
	if (len <= 0 && link->is_inside && link->state == LINK_PARKED) {
		await_transport(link);
	} else if (len <= 0) {
		fail(link,
		     &(struct error){ -EPIPE, "the link to the sandbox's kernel was closed" });
	} else if (receive_frames(link, &err) < 0) {
		error_prefix(&err, "the %s broke the protocol",
		             link->is_inside ? "pilot" : "sandbox's kernel");
		fail(link, &err);
	} else if (!link->is_inside) {
		link->heard = true;
		link->pinged = false;
		if (link->state == LINK_PARKED) {
			drop_transport(link);
			link->ops->parked(link->owner);
		}
	}
}

static void on_readable(struct watch *watch, uint32_t events)
{
	receive(CONTAINER_OF(watch, struct link, reading));
}

static bool take_transport(struct link *link, int in_fd, int out_fd)
{
	AUTO_CLOSE int reading_fd = fcntl(in_fd, F_DUPFD_CLOEXEC, 0);
	AUTO_CLOSE int writing_fd = fcntl(out_fd, F_DUPFD_CLOEXEC, 0);

	if (fd_set_nonblocking(reading_fd) < 0 || fd_set_nonblocking(writing_fd) < 0)
		return false;
	watch_start(&link->reading, TAKE_FD(reading_fd), EPOLLIN, on_readable);
	watch_start(&link->writing, TAKE_FD(writing_fd), 0, on_writable);
	return true;
}

/* A parked inside also looks by itself, as a restored kernel may not announce what has come. */
static void on_retry(struct timer *timer)
{
	struct link *link = CONTAINER_OF(timer, struct link, retry);

	timer_start(timer, RETRY_MS, on_retry);
	if (watch_active(&link->reading)) {
		receive(link);
		return;
	}
	AUTO_CLOSE int fd = link->dial(link->owner);
	if (fd >= 0)
		take_transport(link, fd, fd);
}

static void on_unusable(struct timer *timer)
{
	fail(CONTAINER_OF(timer, struct link, retry),
	     &(struct error){ -EBADF, "cannot use the link to the sandbox's kernel" });
}

void link_unpark(struct link *link, int in_fd, int out_fd)
{
	drop_transport(link);
	link->is_answered = link->pinged = false;
	if (!take_transport(link, in_fd, out_fd))
		timer_start(&link->retry, 0, on_unusable);
	else if (!link->is_inside)
		greet(link);
}

void link_keep_dialling(struct link *link, int (*dial)(void *owner))
{
	link->dial = dial;
	await_transport(link);
}

void link_park(struct link *link)
{
	if (link->state != LINK_RUNNING)
		return;
	link_put(link, 0, WIRE_PARK, 0, SPAN(""));
	link->state = LINK_PARKING;
}

void link_tell(struct link *link, uint8_t type, struct span fields)
{
	link_put(link, type, WIRE_MESSAGE, 0, fields);
}

bool link_probe(struct link *link)
{
	if (TAKE(link->heard, false))
		return true;
	if (link->state == LINK_RUNNING && !TAKE(link->pinged, true))
		link_put(link, 0, WIRE_PING, 0, SPAN(""));
	return false;
}

struct link *link_new(bool is_inside, const struct link_ops *ops, void *owner)
{
	struct link *link = NEW(struct link);

	link->is_inside = is_inside;
	link->ops = ops;
	link->owner = owner;
	link->last_tunnel = !is_inside;
	ARRAY_EACH(bucket, link->tunnels)
		list_init(bucket);
	list_init(&link->waiting);
	/* It need only differ from that of the pilot that saved the guest. */
	if (!is_inside && getrandom(&link->id, sizeof(link->id), 0) != sizeof(link->id))
		link->id = clock_unix_ns();
	link->id |= !is_inside;
	return link;
}

void link_free(struct link *link)
{
	if (!link)
		return;
	drop_transport(link);
	tunnels_break(link);
	outgoing_free(link->outgoing);
	buf_done(&link->held);
	free(link);
}
