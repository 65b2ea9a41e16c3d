/*
 * A watcher queues its lookout's changes. A streamed one passes them on as fast as the host takes
 * them, and ends with its stream. A polled one keeps them until it is asked, on whatever channel.
 * Either delivers all that it has before it reports a failure.
 */
#include <stdio.h>

#include "agent/entry.h"
#include "agent/files.h"
#include "agent/lookout.h"
#include "agent/requests.h"
#include "base/alloc.h"
#include "base/path.h"
#include "base/text.h"

#define WATCHERS_MAX 128
#define QUEUE_MAX (2 * MIB)

struct watcher {
	struct list link;
	struct file_task task; /* a polled one has a stream only until it is ready */
	char id[21];           /* empty for a streamed one */
	bool has_begun;
	struct lookout lookout;
	struct describer describer;
	struct timer turn;
	struct buf queue;
	/* The newest change stays out of the queue, so that a run of the same counts as one. */
	enum file_change newest;
	char *newest_name;
};

static struct list watchers = LIST_INIT(watchers);
static size_t watcher_count;

static void watcher_free(void *owner)
{
	struct watcher *watcher = owner;

	lookout_stop(&watcher->lookout);
	timer_stop(&watcher->turn);
	list_remove(&watcher->link);
	watcher_count--;
	buf_done(&watcher->queue);
	free(watcher->newest_name);
	free(watcher);
}

static void queue_newest(struct watcher *watcher)
{
	AUTO_FREE char *name = TAKE_PTR(watcher->newest_name);
	AUTO_BUF struct buf record = { 0 };

	if (!name)
		return;
	field_add_number(&record, FILE_CHANGE, watcher->newest);
	field_add_text(&record, FILE_NAME, name);
	if (watcher->task.flags & FILE_WITH_ENTRIES && watcher->newest != CHANGE_REMOVED &&
	    watcher->newest != CHANGE_RENAMED) {
		AUTO_FREE char *path = path_resolve(watcher->task.path, name);

		entry_add_path(&record, &watcher->describer, path);
	}
	field_add(&watcher->queue, FILE_RECORD, buf_span(&record));
}

/* Sends one frame of whole records. False if there were none. */
static bool send_some(struct watcher *watcher, struct stream *stream)
{
	struct span all = buf_span(&watcher->queue), rest = all, record;
	size_t len = 0;
	uint8_t tag;

	while (field_take(&rest, &tag, &record) && all.len - rest.len <= FRAME_BODY_MAX)
		len = all.len - rest.len;
	stream_send(stream, FRAME_DATA, span_head(all, len));
	buf_consume(&watcher->queue, len);
	watcher->describer = (struct describer){ 0 };
	return len > 0;
}

static void begin(struct watcher *watcher)
{
	AUTO_BUF struct buf fields = { 0 };

	watcher->has_begun = true;
	field_add_text(&fields, FIELD_ID, watcher->id);
	if (*watcher->id)
		file_task_finish(&watcher->task, buf_span(&fields));
	else
		stream_send(watcher->task.stream, FRAME_STARTED, SPAN(""));
}

static void advance(void *owner)
{
	struct watcher *watcher = owner;
	const struct error *failure = &watcher->lookout.failure;

	if (failure->code)
		lookout_stop(&watcher->lookout);
	if (watcher->lookout.is_ready && !watcher->has_begun)
		begin(watcher);

	struct stream *stream = watcher->task.stream;
	if (!stream)
		return;
	if (watcher->has_begun && !stream_congested(stream))
		queue_newest(watcher);
	while (watcher->has_begun && !stream_congested(stream) && send_some(watcher, stream))
		;
	if (failure->code && buf_len(&watcher->queue) == 0 && !watcher->newest_name) {
		stream_fail(stream, failure);
		watcher_free(watcher);
	}
}

static void on_turn(struct timer *timer)
{
	advance(CONTAINER_OF(timer, struct watcher, turn));
}

static void on_stirred(struct lookout *lookout)
{
	timer_start(&CONTAINER_OF(lookout, struct watcher, lookout)->turn, 0, on_turn);
}

static void on_changed(struct lookout *lookout, enum file_change change, const char *name)
{
	static const struct error overflow = {
		-EAGAIN,
		"more than 2M of changes were waiting to be collected, and later ones were "
		"missed; list the folder and watch it again"
	};
	struct watcher *watcher = CONTAINER_OF(lookout, struct watcher, lookout);

	if (!lookout->is_ready || lookout->failure.code ||
	    (watcher->newest_name && watcher->newest == change &&
	     strcmp(watcher->newest_name, name) == 0))
		return;
	if (buf_len(&watcher->queue) > QUEUE_MAX) {
		lookout_fail(lookout, &overflow);
		return;
	}
	queue_newest(watcher);
	watcher->newest = change;
	watcher->newest_name = xstrdup(name);
	on_stirred(lookout);
}

static void start_watcher(struct stream *stream, struct span fields, bool is_polled)
{
	static const struct stream_ops ops = { refuse_frames, advance, watcher_free };
	static const struct error too_many = {
		-EAGAIN, "the sandbox has 128 watchers, which is the most; stop some"
	};
	AUTO_FREE struct watcher *fresh = NEW(struct watcher);
	AUTO_PLACE(place);

	if (watcher_count == WATCHERS_MAX) {
		stream_fail(stream, &too_many);
		return;
	}
	if (!file_task_begin(&fresh->task, stream, fields))
		return;
	int r = file_task_find(&fresh->task, fresh->task.path,
	                       (struct place_rules){ true, PLACE_TO_SEE }, &place);
	if (r < 0) {
		file_task_fail(&fresh->task, r, "watch");
		return;
	}
	struct watcher *watcher = TAKE_PTR(fresh);
	if (is_polled)
		text_random(watcher->id, sizeof(watcher->id), ALPHABET_ID);
	watcher->lookout =
		(struct lookout){ watcher->task.flags & FILE_RECURSIVE,
		                  watcher->task.flags & FILE_ON_NETWORK, on_changed, on_stirred };
	list_append(&watchers, &watcher->link);
	watcher_count++;
	stream_bind(stream, &ops, watcher);
	lookout_start(&watcher->lookout, place.real);
}

void watch_folder(struct stream *stream, struct frame *request)
{
	start_watcher(stream, request->body, false);
}

void watcher_create(struct stream *stream, struct frame *request)
{
	start_watcher(stream, request->body, true);
}

/* NULL if it has refused the request. */
static struct watcher *find_polled(struct stream *stream, struct span fields)
{
	struct span id = { 0 };
	struct error err;

	field_find(fields, FIELD_ID, &id);
	LIST_EACH(link, &watchers) {
		struct watcher *watcher = CONTAINER_OF(link, struct watcher, link);

		if (!watcher->task.stream && span_is(id, watcher->id))
			return watcher;
	}
	error_format(&err, -ENOENT, false, "the sandbox has no watcher '%.*s'", SPAN_SHOWN(id));
	stream_fail(stream, &err);
	return NULL;
}

void watcher_poll(struct stream *stream, struct frame *request)
{
	struct watcher *watcher = find_polled(stream, request->body);

	if (!watcher)
		return;
	lookout_catch_up(&watcher->lookout);
	queue_newest(watcher);
	if (buf_len(&watcher->queue) == 0 && watcher->lookout.failure.code) {
		stream_fail(stream, &watcher->lookout.failure);
		return;
	}
	while (send_some(watcher, stream))
		;
	stream_finish(stream, SPAN(""));
}

void watcher_remove(struct stream *stream, struct frame *request)
{
	struct watcher *watcher = find_polled(stream, request->body);

	if (!watcher)
		return;
	watcher_free(watcher);
	stream_finish(stream, SPAN(""));
}
