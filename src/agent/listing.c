/* Lists a folder depth first, in the order of names, a short turn at a time. */
#include "agent/entry.h"
#include "agent/files.h"
#include "agent/requests.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/path.h"

#define DEPTH_MAX 128
/* In all listings together, since the agent's memory is the sandbox's. */
#define NAMES_MAX 250000

struct level {
	DIR *dir;
	char *path, *real; /* as the client calls it, and without links */
	struct strv names;
	bool is_read;
	size_t next;
};

struct listing {
	struct file_task task;
	struct describer describer;
	struct timer turn;
	struct level levels[DEPTH_MAX];
	size_t depth;
	uint64_t depth_wanted;
	struct buf records; /* for the next frame */
};

static size_t names_held;

static void leave_level(struct listing *listing)
{
	struct level *level = &listing->levels[--listing->depth];

	names_held -= level->names.count;
	strv_done(&level->names);
	dir_close(&level->dir);
	free(level->path);
	free(level->real);
}

static void listing_free(void *owner)
{
	struct listing *listing = owner;

	while (listing->depth > 0)
		leave_level(listing);
	timer_stop(&listing->turn);
	buf_done(&listing->records);
	free(listing);
}

static int enter_level(struct listing *listing, int dir_fd, const char *name, const char *path,
                       const char *real)
{
	if (listing->depth == DEPTH_MAX)
		return FILE_TOO_DEEP;

	DIR *dir = dir_open(dir_fd, name);
	if (!dir)
		return last_errno();
	listing->levels[listing->depth++] = (struct level){ dir, xstrdup(path), xstrdup(real) };
	return 0;
}

static int read_name(struct level *level)
{
	errno = 0;
	struct dirent *entry = dir_next(level->dir);

	if (!entry) {
		int r = errno == ENOENT || errno == EACCES ? 0 : -errno;

		strv_sort(&level->names);
		level->is_read = true;
		return r;
	}
	if (place_is_private(level->real, entry->d_name))
		return 0;
	if (names_held == NAMES_MAX)
		return FILE_TOO_MANY_NAMES;
	names_held++;
	strv_add(&level->names, entry->d_name);
	return 0;
}

static void send_records(struct listing *listing)
{
	stream_send(listing->task.stream, FRAME_DATA, buf_span(&listing->records));
	buf_done(&listing->records);
}

static int visit(struct listing *listing, const struct level *level, const char *name)
{
	AUTO_FREE char *path = path_resolve(level->path, name);
	AUTO_BUF struct buf entry = { 0 };
	struct stat st;
	int r = entry_add(&entry, &listing->describer, dirfd(level->dir), name, path, &st);

	/* It has gone meanwhile, or its folder is closed to us. */
	if (r < 0)
		return r == -ENOENT || r == -EACCES ? 0 : r;
	if (buf_len(&listing->records) + buf_len(&entry) > FRAME_BODY_MAX - KIB)
		send_records(listing);
	field_add(&listing->records, FILE_RECORD, buf_span(&entry));
	if (!S_ISDIR(st.st_mode) || listing->depth == listing->depth_wanted)
		return 0;

	AUTO_FREE char *real = path_resolve(level->real, name);
	r = enter_level(listing, dirfd(level->dir), name, path, real);
	/* A folder of the host's that is closed to us is closed to everyone in the sandbox. */
	return r == -ENOENT || r == -ENOTDIR || r == -EACCES ? 0 : r;
}

static int take_step(struct listing *listing)
{
	struct level *level = &listing->levels[listing->depth - 1];

	if (!level->is_read)
		return read_name(level);
	if (level->next < level->names.count)
		return visit(listing, level, level->names.items[level->next++]);
	leave_level(listing);
	return 0;
}

static void conclude(struct listing *listing, int code)
{
	if (code < 0) {
		file_task_fail(&listing->task, code, "list");
	} else {
		send_records(listing);
		file_task_finish(&listing->task, SPAN(""));
	}
	listing_free(listing);
}

static void on_turn(struct timer *timer);

static void list_more(void *owner)
{
	struct listing *listing = owner;
	uint64_t end_us = clock_monotonic_us() + FILE_TURN_US;
	int r = 0;

	while (r == 0 && listing->depth > 0) {
		if (stream_congested(listing->task.stream))
			return;
		if (clock_monotonic_us() > end_us) {
			timer_start(&listing->turn, 0, on_turn);
			return;
		}
		r = take_step(listing);
	}
	conclude(listing, r);
}

static void on_turn(struct timer *timer)
{
	list_more(CONTAINER_OF(timer, struct listing, turn));
}

void folder_list(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { refuse_frames, list_more, listing_free };
	struct listing *listing = NEW(struct listing);
	const char *path = listing->task.path;
	AUTO_PLACE(place);

	if (!file_task_begin(&listing->task, stream, request->body)) {
		listing_free(listing);
		return;
	}
	listing->describer.bare = listing->task.flags & FILE_BARE;
	listing->depth_wanted = MAX(field_number(request->body, FILE_DEPTH, 1), 1);
	stream_bind(stream, &ops, listing);

	int r = file_task_find(&listing->task, path, (struct place_rules){ true, PLACE_TO_SEE },
	                       &place);
	if (r < 0 || (r = enter_level(listing, place.dir_fd, place.name, path, place.real)) < 0)
		conclude(listing, r);
	else
		list_more(listing);
}
