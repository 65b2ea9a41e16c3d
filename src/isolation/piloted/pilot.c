#include "isolation/piloted/pilot.h"

#include "base/alloc.h"
#include "base/list.h"
#include "base/loop.h"
#include "channel/channel.h"

/* For a pilot that hangs. It has shorter deadlines of its own, and explains them. */
#define ANSWER_WITHIN_MS 90000
#define SAVE_WITHIN_MS 600000
#define EMULATED_SLOWDOWN 5
#define LAST_WORDS_WITHIN_MS 2000
#define NEWS_EVERY_MS 100

struct request {
	struct list link;
	enum pilot_request type;
	struct buf fields;
	pilot_done_fn *done;
	bool is_awaited, starts_count; /* of a MEASURE */
};

struct pilot {
	const struct pilot_ops *ops;
	void *owner;
	struct channel *channel; /* NULL once it has ended */
	struct list requests;    /* the first has been sent */
	struct stream *stream;   /* on which it was */
	struct timer deadline, last_words, news;
	unsigned slowdown;
	struct measures measures;
	uint64_t earlier_hits[LIMIT_COUNT];
	struct error cause;
};

static void request_free(struct request *request)
{
	list_remove(&request->link);
	buf_done(&request->fields);
	free(request);
}

static void hang_up(struct pilot *pilot)
{
	timer_stop(&pilot->deadline);
	timer_stop(&pilot->last_words);
	timer_stop(&pilot->news);
	channel_free(TAKE_PTR(pilot->channel));
	LIST_EACH(link, &pilot->requests)
		request_free(CONTAINER_OF(link, struct request, link));
}

static void end(struct pilot *pilot)
{
	const struct error cause = pilot->cause;

	hang_up(pilot);
	pilot->ops->ended(pilot->owner, cause.code ? &cause : NULL);
}

static void note_cause(struct pilot *pilot, const struct error *err)
{
	if (!pilot->cause.code)
		pilot->cause = *err;
}

static void on_channel_failed(void *owner, const struct error *err)
{
	if (err->code != -EPIPE && err->code != -ECONNRESET)
		note_cause(owner, err);
	end(owner);
}

static void on_heard_out(struct timer *timer)
{
	end(CONTAINER_OF(timer, struct pilot, last_words));
}

static void on_deadline(struct timer *timer)
{
	static const struct error silence = { -ETIMEDOUT, "the sandbox's pilot stopped answering" };
	struct pilot *pilot = CONTAINER_OF(timer, struct pilot, deadline);

	note_cause(pilot, &silence);
	end(pilot);
}

static void take_measures(struct pilot *pilot, struct span fields, bool starts_count)
{
	pilot->measures = orders_read_measures(fields);
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		uint64_t *hits = &pilot->measures.hits[limit];

		if (starts_count)
			pilot->earlier_hits[limit] = *hits;
		*hits -= MIN(pilot->earlier_hits[limit], *hits);
	}
}

static void send_first(struct pilot *pilot);

static int on_reply(void *owner, struct frame *frame)
{
	struct pilot *pilot = owner;
	struct error err;

	if (frame->type != FRAME_DONE)
		return -EPROTO;

	struct request *first = CONTAINER_OF(pilot->requests.next, struct request, link);
	const struct request request = *first;
	bool has_failed = field_error(frame->body, &err) < 0;

	/* Or it could be answered again. */
	stream_close(TAKE_PTR(pilot->stream));
	request_free(first);
	send_first(pilot);
	if (request.done) {
		request.done(pilot->owner, frame->body, has_failed ? &err : NULL);
	} else if (has_failed) {
		note_cause(pilot, &err);
		end(pilot);
	} else if (request.type == FRAME_MEASURE) {
		take_measures(pilot, frame->body, request.starts_count);
		if (request.is_awaited)
			pilot->ops->measured(pilot->owner);
	}
	return 0;
}

/* The channel's failure follows, or else the deadline. */
static void on_lost(void *owner)
{
}

static void send_first(struct pilot *pilot)
{
	static const struct stream_ops ops = { on_reply, NULL, on_lost };

	timer_stop(&pilot->deadline);
	if (list_empty(&pilot->requests))
		return;

	const struct request *request = CONTAINER_OF(pilot->requests.next, struct request, link);
	uint64_t within_ms = request->type == FRAME_SAVE ? SAVE_WITHIN_MS : ANSWER_WITHIN_MS;
	pilot->stream = stream_open(pilot->channel, (uint8_t)request->type,
	                            buf_span(&request->fields), NULL, &ops, pilot);
	timer_start(&pilot->deadline, within_ms * pilot->slowdown, on_deadline);
}

static void enqueue(struct pilot *pilot, struct request model, struct span fields)
{
	if (!pilot->channel)
		return;

	struct request *request = NEW(struct request);
	bool is_idle = list_empty(&pilot->requests);
	*request = model;
	buf_add(&request->fields, fields);
	list_append(&pilot->requests, &request->link);
	if (is_idle)
		send_first(pilot);
}

void pilot_ask(struct pilot *pilot, enum pilot_request type, struct span fields,
               pilot_done_fn *done)
{
	enqueue(pilot, (struct request){ .type = type, .done = done }, fields);
}

/* One that has yet to be sent will do for all. */
static void ask_for_measures(struct pilot *pilot, bool is_awaited)
{
	struct list *last = pilot->requests.prev;
	struct request *waiting = CONTAINER_OF(last, struct request, link);

	if (last != pilot->requests.next && waiting->type == FRAME_MEASURE)
		waiting->is_awaited |= is_awaited;
	else
		enqueue(pilot, (struct request){ .type = FRAME_MEASURE, .is_awaited = is_awaited },
		        SPAN(""));
}

void pilot_measure(struct pilot *pilot)
{
	ask_for_measures(pilot, true);
}

void pilot_refresh(struct pilot *pilot)
{
	ask_for_measures(pilot, false);
}

void pilot_start_counting(struct pilot *pilot)
{
	enqueue(pilot, (struct request){ .type = FRAME_MEASURE, .starts_count = true }, SPAN(""));
}

const struct measures *pilot_measures(const struct pilot *pilot)
{
	return &pilot->measures;
}

static void on_news_due(struct timer *timer)
{
	struct pilot *pilot = CONTAINER_OF(timer, struct pilot, news);

	pilot->ops->measured(pilot->owner);
}

static int on_followed(void *owner, struct frame *frame)
{
	struct pilot *pilot = owner;
	struct error err;

	if (frame->type == FRAME_ENTRY) {
		take_measures(pilot, frame->body, false);
		/* Each makes us look at the cgroup, and may be a line of the audit log. */
		if (!timer_active(&pilot->news))
			timer_start(&pilot->news, NEWS_EVERY_MS, on_news_due);
		return 0;
	}
	if (frame->type != FRAME_DONE)
		return -EPROTO;
	if (field_error(frame->body, &err) < 0)
		note_cause(pilot, &err);
	end(pilot);
	return 0;
}

struct pilot *pilot_new(int fd, bool is_emulated, const struct pilot_ops *ops, void *owner)
{
	static const struct channel_ops channel_ops = { .failed = on_channel_failed };
	static const struct stream_ops follow_ops = { on_followed, NULL, on_lost };
	struct pilot *pilot = NEW(struct pilot);

	pilot->ops = ops;
	pilot->owner = owner;
	pilot->slowdown = is_emulated ? EMULATED_SLOWDOWN : 1;
	pilot->measures.stuck = LIMIT_COUNT;
	list_init(&pilot->requests);
	pilot->channel = channel_new(fd, &channel_ops, pilot);
	stream_open(pilot->channel, FRAME_FOLLOW, SPAN(""), NULL, &follow_ops, pilot);
	return pilot;
}

bool pilot_hear_out(struct pilot *pilot)
{
	if (pilot->channel)
		timer_start(&pilot->last_words, LAST_WORDS_WITHIN_MS, on_heard_out);
	return pilot->channel != NULL;
}

bool pilot_has_ended(const struct pilot *pilot)
{
	return !pilot->channel;
}

void pilot_free(struct pilot *pilot)
{
	if (pilot)
		hang_up(pilot);
	free(pilot);
}
