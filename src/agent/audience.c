/*
 * Output is read while some reader is ready for more, so the fastest paces the command. With no
 * reader it is read and dropped.
 *
 * What other readers are not ready for waits in one backlog, in which each has its place. Once that
 * is full the hindmost sets the pace, for as long as it keeps moving. If it has stalled, it is sent
 * an error after the bytes that it has been given, and the others go on.
 *
 * A client may keep a stream that it never reads. So when every reader dozes, the backlog fills
 * just the same, but they are given far longer to wake.
 */
#include "agent/audience.h"

#include "agent/requests.h"
#include "base/alloc.h"
#include "base/list.h"
#include "base/loop.h"

/* More than TCP takes in one burst, so that two readers of one speed never seem far apart. */
#define BACKLOG_MAX (4 * MIB)
#define ALL_BACKLOGS_MAX (16 * MIB)
/* Beyond both, for what a filter still holds when its command exits. */
#define LAST_WORDS_MAX MIB
#define DOZING_AFTER_MS 250
#define STALLED_AFTER_MS 2000
#define ABANDONED_AFTER_MS 20000
#define LOOK_AGAIN_MS 100

struct reader {
	struct list link;
	struct audience *audience;
	struct stream *stream;
	size_t behind; /* the bytes at the backlog's end that it has not had */
	uint64_t moved_ms;
};

struct audience {
	struct list readers;
	size_t count;
	struct output *output;
	struct buf backlog; /* fields, each tagged with its type of frame */
	struct timer look_again;
	void (*deserted)(void *owner);
	void *owner;
	bool may_doze, is_hurried, has_ended;
	struct buf outcome;
};

static size_t all_backlogs;

static void settle(struct audience *audience);

static struct reader *reader_at(struct list *link)
{
	return CONTAINER_OF(link, struct reader, link);
}

static void reader_free(struct reader *reader)
{
	reader->audience->count--;
	list_remove(&reader->link);
	free(reader);
}

static bool is_ready(const struct reader *reader)
{
	return reader->behind == 0 && !stream_congested(reader->stream);
}

static void give(struct reader *reader, uint8_t frame_type, struct span bytes)
{
	stream_send(reader->stream, frame_type, bytes);
	reader->moved_ms = clock_monotonic_ms();
}

static void catch_up(struct reader *reader)
{
	struct span all = buf_span(&reader->audience->backlog), bytes;
	struct span rest = span_after(all, all.len - reader->behind);
	uint8_t frame_type;

	while (!stream_congested(reader->stream) && field_take(&rest, &frame_type, &bytes))
		give(reader, frame_type, bytes);
	reader->behind = rest.len;
}

/* Drops what every reader has had. Returns the hindmost, or NULL if none is behind. */
static struct reader *trim(struct audience *audience)
{
	struct reader *hindmost = NULL;
	size_t needed = 0;

	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a reader is unlisted before it is freed. */
	LIST_EACH(link, &audience->readers) {
		if (reader_at(link)->behind > needed) {
			hindmost = reader_at(link);
			needed = hindmost->behind;
		}
	}
	all_backlogs -= buf_len(&audience->backlog) - needed;
	buf_consume(&audience->backlog, buf_len(&audience->backlog) - needed);
	return hindmost;
}

static bool has_room(const struct audience *audience)
{
	size_t more = audience->is_hurried ? LAST_WORDS_MAX : 0;

	return buf_len(&audience->backlog) < BACKLOG_MAX + more &&
	       all_backlogs < ALL_BACKLOGS_MAX + more;
}

static bool has_rested(const struct reader *reader, uint64_t ms)
{
	return clock_monotonic_ms() - reader->moved_ms >= ms;
}

/* False if the backlog is full, and stays so for now. */
static bool make_room(struct audience *audience, uint64_t patience_ms)
{
	static const struct error left_behind = {
		-EBUSY,
		"this stream was not read while megabytes waited for it, so its output stops "
		"here; the command goes on, and you can connect again"
	};

	for (struct reader *hindmost; (hindmost = trim(audience)) && !has_room(audience);) {
		if (!has_rested(hindmost, patience_ms))
			return false;
		stream_fail(hindmost->stream, &left_behind);
		reader_free(hindmost);
	}
	return true;
}

static void on_look_again(struct timer *timer)
{
	settle(CONTAINER_OF(timer, struct audience, look_again));
}

static void set_pace(struct audience *audience)
{
	bool is_wanted = audience->count == 0, all_doze = audience->may_doze, goes_on;

	LIST_EACH(link, &audience->readers) {
		is_wanted |= is_ready(reader_at(link));
		all_doze = all_doze && has_rested(reader_at(link), DOZING_AFTER_MS);
	}
	trim(audience);
	if (is_wanted)
		goes_on = make_room(audience, STALLED_AFTER_MS);
	else if (audience->is_hurried)
		goes_on = has_room(audience);
	else
		goes_on = all_doze && make_room(audience, ABANDONED_AFTER_MS);
	if (!goes_on && (is_wanted || audience->may_doze))
		timer_start(&audience->look_again, LOOK_AGAIN_MS, on_look_again);
	output_hold(audience->output, !goes_on);
}

static void dismiss(struct audience *audience)
{
	LIST_EACH(link, &audience->readers) {
		if (reader_at(link)->behind == 0) {
			stream_finish(reader_at(link)->stream, buf_span(&audience->outcome));
			reader_free(reader_at(link));
		}
	}
	trim(audience);
	if (audience->count == 0) {
		buf_done(&audience->outcome);
		free(audience);
	}
}

static void settle(struct audience *audience)
{
	timer_stop(&audience->look_again);
	if (audience->has_ended)
		dismiss(audience);
	else if (audience->output)
		set_pace(audience);
}

static void on_output(void *owner, uint8_t frame_type, struct span bytes)
{
	struct audience *audience = owner;
	size_t added = 0;

	LIST_EACH(link, &audience->readers) {
		struct reader *reader = reader_at(link);

		if (is_ready(reader)) {
			give(reader, frame_type, bytes);
			continue;
		}
		if (added == 0) {
			size_t before = buf_len(&audience->backlog);

			field_add(&audience->backlog, frame_type, bytes);
			added = buf_len(&audience->backlog) - before;
		}
		reader->behind += added;
	}
	all_backlogs += added;
	settle(audience);
}

static void on_drained(void *owner)
{
	struct reader *reader = owner;

	catch_up(reader);
	settle(reader->audience);
}

static void on_lost(void *owner)
{
	struct audience *audience = ((struct reader *)owner)->audience;

	reader_free(owner);
	if (audience->count == 0 && !audience->has_ended)
		audience->deserted(audience->owner);
	settle(audience);
}

struct audience *audience_new(struct output *output, bool may_doze, void (*deserted)(void *owner),
                              void *owner)
{
	struct audience *audience = NEW(struct audience);

	list_init(&audience->readers);
	audience->output = output;
	audience->may_doze = may_doze;
	audience->deserted = deserted;
	audience->owner = owner;
	if (output)
		output_divert(output, on_output, audience);
	return audience;
}

bool audience_is_full(const struct audience *audience)
{
	return audience->count == READERS_MAX;
}

void audience_admit(struct audience *audience, struct stream *stream)
{
	static const struct stream_ops ops = { refuse_frames, on_drained, on_lost };
	struct reader *reader = NEW(struct reader);

	reader->audience = audience;
	reader->stream = stream;
	reader->moved_ms = clock_monotonic_ms();
	list_append(&audience->readers, &reader->link);
	audience->count++;
	stream_bind(stream, &ops, reader);
	settle(audience);
}

void audience_notify(struct audience *audience, uint8_t frame_type, struct span fields)
{
	LIST_EACH(link, &audience->readers)
		if (is_ready(reader_at(link)))
			stream_send(reader_at(link)->stream, frame_type, fields);
}

bool audience_hurry(struct audience *audience)
{
	bool lags = false;

	LIST_EACH(link, &audience->readers)
		lags |= !is_ready(reader_at(link));
	audience->is_hurried = true;
	settle(audience);
	return lags;
}

void audience_end(struct audience *audience, struct span outcome)
{
	if (audience->output)
		output_flush(audience->output);
	output_release(TAKE_PTR(audience->output));
	buf_add(&audience->outcome, outcome);
	audience->has_ended = true;
	settle(audience);
}
