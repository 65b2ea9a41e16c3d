/*
 * Each direction starts with a window of credit, which the receiver gives back as it delivers, so a
 * reader that stalls holds up its own tunnel only. A direction is over once its receiver has said
 * DEAF, which it does when it has delivered all before END, or can deliver no more.
 *
 * Frames only change a tunnel's state. Its work is done in its own turn, which alone may free it.
 */
#include "link/tunnel.h"

#include <poll.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/inet.h"

enum trait {
	BY_OUTSIDE = 1 << 0, /* else it is the inside that opens it */
	OPENER_SENDS = 1 << 1,
	OPENER_TAKES = 1 << 2,
	BOTH_WAYS = OPENER_SENDS | OPENER_TAKES,
	IS_TCP = 1 << 3,
	ENDS_WHOLE = 1 << 4, /* it cannot be half closed */
	IS_PASSED = 1 << 5,
};

static const struct kind {
	unsigned traits;
	size_t window, most;
	int (*accept)(struct tunnel *tunnel, struct span fields);
} kinds[TUNNEL_KINDS] = {
	[TUNNEL_CHANNEL] = { BY_OUTSIDE | BOTH_WAYS, 512 * KIB, 16, relay_accept },
	[TUNNEL_SHARE] = { BOTH_WAYS, MIB, 16, tunnel_accept_plainly },
	[TUNNEL_TCP] = { BOTH_WAYS | IS_TCP, 64 * KIB, 1024, tunnel_accept_plainly },
	[TUNNEL_DNS] = { OPENER_TAKES, 4 * KIB, 256, outgoing_accept_lookup },
	[TUNNEL_INPUT] = { BY_OUTSIDE | OPENER_SENDS | IS_PASSED, 128 * KIB, 256,
	                   relay_accept_passed },
	[TUNNEL_OUTPUT] = { BY_OUTSIDE | OPENER_TAKES | IS_PASSED, 128 * KIB, 512,
	                    relay_accept_passed },
	[TUNNEL_TERMINAL] = { BOTH_WAYS | ENDS_WHOLE | IS_PASSED, 16 * KIB, 256,
	                      relay_accept_passed },
	[TUNNEL_PORT] = { BOTH_WAYS | IS_TCP | IS_PASSED, 64 * KIB, 512, relay_accept_passed },
};

/* A server has a link to each of its pods. Once it carries this many, each gets only a few. */
#define CONNECTIONS_IN_ALL 4096
#define CONNECTIONS_ASSURED 16

static size_t connections;

static bool has_trait(const struct tunnel *tunnel, enum trait trait)
{
	return kinds[tunnel->kind].traits & trait;
}

static void say(struct tunnel *tunnel, enum wire_type type, struct span body)
{
	link_put(tunnel->carrier, tunnel->id, type, 0, body);
}

static void tunnel_free(struct tunnel *tunnel)
{
	tunnel->carrier->counts[tunnel->kind]--;
	connections -= tunnel->kind == TUNNEL_TCP;
	list_remove(&tunnel->link);
	list_remove(&tunnel->waiting_link);
	if (tunnel->settled)
		tunnel->settled(tunnel, true);
	if (tunnel->ops->gone)
		tunnel->ops->gone(tunnel);
	if (tunnel->is_aborted && has_trait(tunnel, IS_TCP) && watch_active(&tunnel->watch))
		socket_reset_on_close(tunnel->watch.fd);
	watch_close(&tunnel->watch);
	timer_stop(&tunnel->turn);
	buf_done(&tunnel->queue);
	free(tunnel);
}

static void stop_sending(struct tunnel *tunnel)
{
	if (TAKE(tunnel->sends, false))
		say(tunnel, tunnel->is_reset || tunnel->is_aborted ? WIRE_RESET : WIRE_END,
		    SPAN(""));
}

static void stop_taking(struct tunnel *tunnel)
{
	buf_done(&tunnel->queue);
	if (TAKE(tunnel->takes, false))
		say(tunnel, WIRE_DEAF, SPAN(""));
	if (has_trait(tunnel, ENDS_WHOLE))
		stop_sending(tunnel);
}

static ssize_t write_some(struct tunnel *tunnel, struct span bytes)
{
	if (tunnel->ops->write)
		return tunnel->ops->write(tunnel, bytes);

	ssize_t len = write(tunnel->watch.fd, bytes.data, bytes.len);
	return len < 0 ? last_errno() : len;
}

static void acknowledge(struct tunnel *tunnel)
{
	AUTO_BUF struct buf body = { 0 };

	if (tunnel->before_mark == 0 && TAKE(tunnel->owes_mark, false))
		say(tunnel, WIRE_MARKED, SPAN(""));
	if (tunnel->owed < kinds[tunnel->kind].window / 4)
		return;
	buf_add_be32(&body, (uint32_t)TAKE(tunnel->owed, 0));
	say(tunnel, WIRE_CREDIT, buf_span(&body));
}

/* Returns whether it must wait for room in the descriptor. */
static bool deliver(struct tunnel *tunnel)
{
	struct pollfd room = { .fd = tunnel->watch.fd, .events = POLLOUT };
	ssize_t len = 1;

	while (len > 0 && buf_len(&tunnel->queue) > 0) {
		len = write_some(tunnel, buf_span(&tunnel->queue));

		size_t written = (size_t)MAX(len, 0);
		buf_consume(&tunnel->queue, written);
		tunnel->owed += written;
		tunnel->before_mark -= MIN(written, tunnel->before_mark);
	}
	acknowledge(tunnel);
	if (len == -EAGAIN)
		return true;
	if (len < 0) {
		/* The write has used up the socket's error, so reading will seem to end well. */
		tunnel->is_reset = has_trait(tunnel, IS_TCP);
		stop_taking(tunnel);
	} else if (tunnel->has_ended) {
		/* A socket that is still connecting would be given up. */
		if (has_trait(tunnel, IS_TCP) && poll(&room, 1, 0) == 0)
			return true;
		if (tunnel->kind != TUNNEL_DNS)
			shutdown(tunnel->watch.fd, SHUT_WR);
		stop_taking(tunnel);
	}
	return false;
}

static ssize_t read_some(struct tunnel *tunnel, char *bytes, size_t most)
{
	if (tunnel->ops->read)
		return tunnel->ops->read(tunnel, bytes, most);

	ssize_t len = read(tunnel->watch.fd, bytes, most);
	return len < 0 ? last_errno() : len;
}

static bool may_collect(const struct tunnel *tunnel)
{
	return tunnel->sends && tunnel->credit > 0 && !tunnel->holds_back;
}

static void collect(struct tunnel *tunnel)
{
	static char bytes[FRAME_BODY_MAX];
	size_t most = MIN(tunnel->credit, sizeof(bytes));
	ssize_t len = read_some(tunnel, bytes, most);

	if (len > 0) {
		say(tunnel, WIRE_DATA, (struct span){ bytes, (size_t)len });
		tunnel->credit -= (size_t)len;
		tunnel->flush_left -= MIN((size_t)len, tunnel->flush_left);
		/* The ops may have more than the descriptor shows. */
		if ((size_t)len == most || tunnel->wants_flush)
			tunnel_stir(tunnel);
	} else if (len == -EAGAIN) {
		tunnel->flush_left = 0;
	} else {
		tunnel->is_reset |= len < 0 && has_trait(tunnel, IS_TCP);
		stop_sending(tunnel);
	}
}

static void take_turn(struct tunnel *tunnel)
{
	struct link *link = tunnel->carrier;
	bool is_blocked = tunnel->takes && watch_active(&tunnel->watch) && deliver(tunnel);

	if (!tunnel->is_aborted && may_collect(tunnel) && link_has_room(link))
		collect(tunnel);
	if (tunnel->sends && tunnel->wants_flush && !tunnel->flush_left && !tunnel->awaits_mark) {
		say(tunnel, WIRE_MARK, SPAN(""));
		tunnel->awaits_mark = TAKE(tunnel->wants_flush, false);
	}
	/* What a broken connection had still to say must not keep its peer's writer waiting. */
	tunnel->is_aborted |= tunnel->is_reset && !may_collect(tunnel);
	if (tunnel->is_aborted) {
		stop_sending(tunnel);
		stop_taking(tunnel);
	}
	if (tunnel->is_aborted || (!tunnel->takes && !tunnel->is_heeded)) {
		tunnel_free(tunnel);
		return;
	}
	bool has_room = link_has_room(link);
	if (may_collect(tunnel) && !has_room && !tunnel->waiting_link.next)
		list_append(&link->waiting, &tunnel->waiting_link);
	watch_set(&tunnel->watch,
	          (may_collect(tunnel) && has_room ? EPOLLIN : 0) | (is_blocked ? EPOLLOUT : 0));
}

static void drop(struct tunnel *tunnel)
{
	tunnel->is_aborted = true;
	take_turn(tunnel);
}

static void on_turn(struct timer *timer)
{
	take_turn(CONTAINER_OF(timer, struct tunnel, turn));
}

static void on_ready(struct watch *watch, uint32_t events)
{
	struct tunnel *tunnel = CONTAINER_OF(watch, struct tunnel, watch);

	/* A terminal that has hung up may refuse bytes for ever, without an error. */
	if (events & EPOLLHUP && has_trait(tunnel, ENDS_WHOLE)) {
		tunnel->owed += buf_len(&tunnel->queue);
		tunnel->before_mark = 0;
		buf_done(&tunnel->queue);
	}
	take_turn(tunnel);
}

void tunnel_stir(struct tunnel *tunnel)
{
	if (!timer_active(&tunnel->turn))
		timer_start(&tunnel->turn, 0, on_turn);
}

void tunnel_abort(struct tunnel *tunnel)
{
	tunnel->is_aborted = true;
	tunnel_stir(tunnel);
}

void tunnel_note(struct tunnel *tunnel, const struct buf *fields)
{
	say(tunnel, WIRE_NOTE, buf_span(fields));
}

void tunnel_flush(struct tunnel *tunnel, size_t most)
{
	tunnel->wants_flush = true;
	tunnel->flush_left = most;
	tunnel_stir(tunnel);
}

void tunnel_join(struct tunnel *tunnel, int fd)
{
	fd_set_nonblocking(fd);
	watch_start(&tunnel->watch, fd, 0, on_ready);
	tunnel_stir(tunnel);
}

struct tunnel *tunnel_find(struct link *link, uint32_t id)
{
	LIST_EACH(member, &link->tunnels[id / 2 % TUNNEL_BUCKETS]) {
		struct tunnel *tunnel = CONTAINER_OF(member, struct tunnel, link);

		if (tunnel->id == id)
			return tunnel;
	}
	return NULL;
}

bool tunnel_kind_is_full(const struct link *link, enum tunnel_kind kind)
{
	bool is_scarce = kind == TUNNEL_TCP && connections >= CONNECTIONS_IN_ALL;

	return link->counts[kind] >= (is_scarce ? CONNECTIONS_ASSURED : kinds[kind].most);
}

static struct tunnel *tunnel_new(struct link *link, uint32_t id, enum tunnel_kind kind,
                                 bool is_opener)
{
	static const struct tunnel_ops plain;
	struct tunnel *tunnel = NEW(struct tunnel);

	*tunnel = (struct tunnel){
		.carrier = link, .id = id, .kind = kind, .ops = &plain, .credit = kinds[kind].window
	};
	tunnel->sends = tunnel->is_heeded =
		has_trait(tunnel, is_opener ? OPENER_SENDS : OPENER_TAKES);
	tunnel->takes = has_trait(tunnel, is_opener ? OPENER_TAKES : OPENER_SENDS);
	list_append(&link->tunnels[id / 2 % TUNNEL_BUCKETS], &tunnel->link);
	link->counts[kind]++;
	connections += kind == TUNNEL_TCP;
	return tunnel;
}

struct tunnel *tunnel_open(struct link *link, enum tunnel_kind kind, struct span fields, int fd)
{
	do
		link->last_tunnel += 2;
	while (tunnel_find(link, link->last_tunnel));

	struct tunnel *tunnel = tunnel_new(link, link->last_tunnel, kind, true);
	link_put(link, tunnel->id, WIRE_OPEN, (uint8_t)kind, fields);
	tunnel_join(tunnel, fd);
	return tunnel;
}

int link_open_tunnel(struct link *link, enum tunnel_kind kind, struct span fields, int fd)
{
	if (tunnel_kind_is_full(link, kind)) {
		fd_close(&fd);
		return -EBUSY;
	}

	struct tunnel *tunnel = tunnel_open(link, kind, fields, fd);
	if (kind == TUNNEL_CHANNEL)
		relay_begin(tunnel);
	return 0;
}

int tunnel_accept_plainly(struct tunnel *tunnel, struct span fields)
{
	struct link *link = tunnel->carrier;
	int fd = link->ops->opened(link->owner, tunnel->kind, fields);

	if (fd >= 0)
		tunnel_join(tunnel, fd);
	return MIN(fd, 0);
}

static int receive_open(struct link *link, const struct frame *frame)
{
	enum tunnel_kind kind = frame->fd_count;

	if (kind == 0 || kind >= TUNNEL_KINDS || frame->stream % 2 != link->is_inside ||
	    (bool)(kinds[kind].traits & BY_OUTSIDE) != link->is_inside)
		return -EPROTO;

	bool is_full = tunnel_kind_is_full(link, kind);
	struct tunnel *tunnel = tunnel_new(link, frame->stream, kind, false);
	/* A frame that names a descriptor must get one, if only one that leads nowhere. */
	if ((is_full && !has_trait(tunnel, IS_PASSED)) ||
	    kinds[kind].accept(tunnel, frame->body) < 0 || is_full)
		drop(tunnel);
	return 0;
}

static int receive_data(struct tunnel *tunnel, struct span bytes)
{
	size_t outstanding = buf_len(&tunnel->queue) + tunnel->owed;

	/* It was sent before the other end could know. */
	if (!tunnel->takes)
		return 0;
	if (tunnel->has_ended || bytes.len > kinds[tunnel->kind].window - outstanding)
		return -EPROTO;
	buf_add(&tunnel->queue, bytes);
	return 0;
}

static int receive_credit(struct tunnel *tunnel, struct span body)
{
	uint32_t credit;

	if (!span_take_be32(&body, &credit) || credit > kinds[tunnel->kind].window - tunnel->credit)
		return -EPROTO;
	tunnel->credit += credit;
	return 0;
}

static int receive_signal(struct tunnel *tunnel, enum wire_type type)
{
	if (type == WIRE_END || type == WIRE_RESET) {
		tunnel->has_ended |= type == WIRE_END;
		tunnel->is_aborted |= type == WIRE_RESET;
	} else if (type == WIRE_DEAF) {
		tunnel->sends = tunnel->is_heeded = false;
	} else if (type == WIRE_MARK) {
		tunnel->owes_mark = true;
		tunnel->before_mark = buf_len(&tunnel->queue);
	} else if (type == WIRE_MARKED && TAKE(tunnel->awaits_mark, false)) {
		if (tunnel->settled && !tunnel->wants_flush)
			tunnel->settled(tunnel, false);
	} else {
		return -EPROTO;
	}
	return 0;
}

int tunnels_receive(struct link *link, struct frame *frame)
{
	struct tunnel *tunnel = tunnel_find(link, frame->stream);

	if (frame->type == WIRE_OPEN)
		return tunnel ? -EPROTO : receive_open(link, frame);
	if (!tunnel)
		return 0;
	tunnel_stir(tunnel);
	if (frame->type == WIRE_DATA)
		return receive_data(tunnel, frame->body);
	if (frame->type == WIRE_CREDIT)
		return receive_credit(tunnel, frame->body);
	if (frame->type == WIRE_NOTE)
		return tunnel->ops->note ? tunnel->ops->note(tunnel, frame->body) : -EPROTO;
	return receive_signal(tunnel, frame->type);
}

void tunnels_find_room(struct link *link)
{
	while (!list_empty(&link->waiting))
		tunnel_stir(CONTAINER_OF(list_shift(&link->waiting), struct tunnel, waiting_link));
}

void tunnels_drop(struct link *link, enum tunnel_kind kind)
{
	ARRAY_EACH(bucket, link->tunnels) {
		LIST_EACH(member, bucket) {
			struct tunnel *tunnel = CONTAINER_OF(member, struct tunnel, link);

			if (tunnel->kind == kind)
				drop(tunnel);
		}
	}
}

void tunnels_break(struct link *link)
{
	ARRAY_EACH(bucket, link->tunnels) {
		while (!list_empty(bucket)) {
			struct tunnel *tunnel =
				CONTAINER_OF(list_shift(bucket), struct tunnel, link);

			tunnel->is_aborted = true;
			tunnel_free(tunnel);
		}
	}
}
