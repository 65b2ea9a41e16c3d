#include "review/review.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "review/drafts.h"
#include "review/scan.h"
#include "state/state.h"

#define REVIEW_FORMAT 1
#define REVIEWS "reviews"
#define ABOUT "about"
#define CHANGES "changes"
#define LAYER "layer"
#define CHANGES_FILE_MAX GIB
/* Others take a review's lock for a moment, to see whether it is free. */
#define LOCK_TRIES 50
#define LOCK_RETRY_US 10000
/* A killed run lets go of its lock just before the kernel ends its sandbox. */
#define SANDBOX_END_US 200000

static struct review *review_new(const char *state, const char *id)
{
	struct review *review = NEW(struct review);

	snprintf(review->id, sizeof(review->id), "%s", id);
	review->path = xformat("%s/" REVIEWS "/%s", state, id);
	review->fd = review->host.top_fd = review->guest.top_fd = -1;
	return review;
}

void review_free(struct review *review)
{
	if (!review)
		return;
	finder_done(&review->host);
	finder_done(&review->guest);
	fd_close(&review->host.top_fd);
	fd_close(&review->guest.top_fd);
	fd_close(&review->fd);
	changes_done(&review->changes);
	free(review->boot_id);
	free(review->name);
	free(review->project);
	free(review->path);
	free(review);
}

static bool has(const struct review *review, const char *name)
{
	return faccessat(review->fd, name, F_OK, 0) == 0 || errno != ENOENT;
}

/* Empty if the host does not tell. */
static char *read_boot_id(void)
{
	AUTO_BUF struct buf text = { 0 };

	file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", &text, KIB);
	return span_dup(span_head(buf_span(&text), 36));
}

static void add_field(struct buf *out, const char *key, const char *value)
{
	if (!value)
		return;
	buf_format(out, "%s ", key);
	text_add_percent(out, span_of(value), "/");
	buf_add_u8(out, '\n');
}

static char *find_field(struct span text, const char *key)
{
	AUTO_BUF struct buf value = { 0 };
	struct span line;

	while (span_take_item(&text, '\n', &line))
		if (span_take_prefix(&line, key) && span_take_prefix(&line, " ") &&
		    text_decode_percent(&value, line, false))
			return span_dup(buf_span(&value));
	return NULL;
}

static int write_about(const struct review *review)
{
	AUTO_BUF struct buf text = { 0 };

	buf_format(&text, "format %d\nstarted %" PRIu64 "\n", REVIEW_FORMAT, review->started_ns);
	add_field(&text, "project", review->project);
	add_field(&text, "name", review->name);
	add_field(&text, "boot", review->boot_id);
	return file_replace(review->fd, ABOUT, buf_span(&text));
}

static void read_about(struct review *review)
{
	AUTO_BUF struct buf text = { 0 };
	uint64_t format;

	if (file_read(review->fd, ABOUT, &text, 64 * KIB) < 0 ||
	    !text_find_number(buf_span(&text), "format", &format) || format != REVIEW_FORMAT ||
	    !text_find_number(buf_span(&text), "started", &review->started_ns))
		return;
	review->project = find_field(buf_span(&text), "project");
	review->name = find_field(buf_span(&text), "name");
	review->boot_id = find_field(buf_span(&text), "boot");
}

static int compare_ages(const void *left, const void *right)
{
	const struct review *a = *(struct review *const *)left, *b = *(struct review *const *)right;

	return (a->started_ns > b->started_ns) - (a->started_ns < b->started_ns);
}

/* The caller has the store's lock, so a folder that is free and has no ABOUT will never get one. */
static void gather(const char *state, int store_fd, struct reviews *out)
{
	AUTO_DIR DIR *dir = dir_open(store_fd, ".");

	for (struct dirent *entry; (entry = dir_next(dir));) {
		if (strlen(entry->d_name) != REVIEW_ID_SIZE - 1)
			continue;
		struct review *review = review_new(state, entry->d_name);

		review->fd = fd_open(store_fd, review->id, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
		if (review->fd >= 0 && has(review, ABOUT) && out) {
			read_about(review);
			/* NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers. */
			APPEND(out->items, out->count) = TAKE_PTR(review);
		} else if (review->fd >= 0 && !has(review, ABOUT) &&
		           flock(review->fd, LOCK_EX | LOCK_NB) == 0) {
			tree_remove(store_fd, review->id);
		}
		review_free(review);
	}
}

int reviews_list(const char *state, struct reviews *out, struct error *err)
{
	AUTO_CLOSE int store_fd = state_open_part(state, REVIEWS, false, err);

	if (store_fd < 0)
		return store_fd == -ENOENT ? 0 : store_fd;
	flock(store_fd, LOCK_EX);
	gather(state, store_fd, out);
	if (out->count > 0)
		qsort(out->items, out->count, sizeof(struct review *), compare_ages);
	return 0;
}

void reviews_done(struct reviews *reviews)
{
	while (reviews->count > 0)
		review_free(reviews->items[--reviews->count]);
	free(TAKE_PTR(reviews->items));
}

/* Files get their times from a clock that lags by up to a tick. From now on they are later. */
static void wait_until_past(uint64_t unix_ns)
{
	struct timespec now;

	for (int tries = 0; tries < 100 && clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 &&
	                    (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec <= unix_ns;
	     tries++)
		usleep(250);
}

static int make_folder(struct review *review, int store_fd)
{
	if (mkdirat(store_fd, review->id, 0700) < 0)
		return last_errno();
	review->fd = fd_open(store_fd, review->id, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	if (review->fd < 0)
		return review->fd;
	if (flock(review->fd, LOCK_EX) < 0 || mkdirat(review->fd, LAYER, 0700) < 0)
		return last_errno();
	return review->project ? write_about(review) : 0;
}

int review_create(const char *state, const char *project, const char *name, struct review **out,
                  struct error *err)
{
	uint64_t started_ns = clock_unix_ns();
	AUTO_CLOSE int store_fd = state_open_part(state, REVIEWS, true, err);
	char id[REVIEW_ID_SIZE];

	if (store_fd < 0)
		return store_fd;
	flock(store_fd, LOCK_EX);
	gather(state, store_fd, NULL);
	text_random(id, sizeof(id), ALPHABET_HEX);

	struct review *review = review_new(state, id);
	review->project = project ? xstrdup(project) : NULL;
	review->name = name ? xstrdup(name) : NULL;
	review->boot_id = read_boot_id();
	review->started_ns = started_ns;

	int r = make_folder(review, store_fd);
	if (r < 0) {
		error_sys(err, r, "cannot create %s", review->path);
		review_free(review);
		return r;
	}
	if (project)
		wait_until_past(started_ns);
	*out = review;
	return 0;
}

char *review_layer_path(const struct review *review)
{
	AUTO_FREE char *path = path_resolve(review->path, LAYER);

	return path_make_real(path);
}

static int open_project(struct review *review, struct error *err)
{
	AUTO_CLOSE int parent_fd = path_open_parent(review->project, NULL);

	review->host.top_fd = parent_fd < 0 ? parent_fd
	                                    : fd_open(parent_fd, path_name(review->project),
	                                              O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	if (review->host.top_fd < 0)
		return error_sys(err, review->host.top_fd,
		                 "put the folder of review %s back, or `hutch discard %s`; cannot "
		                 "open %s",
		                 review->id, review->id, review->project);
	return 0;
}

/* A run that failed to start has no upper folder. */
static int open_sides(struct review *review, struct error *err)
{
	int r = open_project(review, err);

	if (r < 0)
		return r;
	if ((mkdirat(review->fd, LAYER "/upper", 0700) < 0 && errno != EEXIST) ||
	    fchmodat(review->fd, LAYER "/upper", 0700, 0) < 0)
		return error_errno(err, "cannot use %s/" LAYER "/upper", review->path);
	r = review->guest.top_fd = fd_open(review->fd, LAYER "/upper", O_RDONLY | O_DIRECTORY, 0);
	return r < 0 ? error_sys(err, r, "cannot open %s/" LAYER "/upper", review->path) : 0;
}

/* The overlay is volatile: until now, nothing that the guest wrote has had to reach the disk. */
static int sync_layer(const struct review *review)
{
	static const char *const above[] = { LAYER, ".", "..", "../.." };
	int r = tree_sync(review->guest.top_fd);

	for (size_t i = 0; r == 0 && i < ARRAY_LEN(above); i++) {
		AUTO_CLOSE int fd = fd_open(review->fd, above[i], O_RDONLY | O_DIRECTORY, 0);

		r = fd < 0 ? fd : fsync(fd) < 0 ? last_errno() : 0;
	}
	return r;
}

int review_seal(struct review *review, struct error *err)
{
	int r = open_sides(review, err);

	if (r < 0)
		return r;
	r = scan_layer(review, err);
	if (r == 0 && review->changes.count > 0 && (r = sync_layer(review)) < 0)
		error_sys(err, r, "cannot write the changes to disk");
	if (r < 0) {
		error_append(err, "; what the run wrote is in %s/" LAYER "/upper", review->path);
		return r;
	}
	return review_save(review, err);
}

int review_lock(struct review *review, struct error *err)
{
	for (int tries = 0; tries < LOCK_TRIES; tries++) {
		if (flock(review->fd, LOCK_EX | LOCK_NB) == 0)
			return 0;
		usleep(LOCK_RETRY_US);
	}
	return error_set(err, -EBUSY, "review %s is in use by %s; try again when that has ended",
	                 review->id, has(review, CHANGES) ? "another hutch command" : "its run");
}

bool review_is_running(const struct review *review)
{
	if (has(review, CHANGES))
		return false;
	if (flock(review->fd, LOCK_SH | LOCK_NB) < 0)
		return true;
	flock(review->fd, LOCK_UN);
	return false;
}

static int recover(struct review *review, struct error *err)
{
	AUTO_FREE char *boot_id = read_boot_id();

	review->changes.torn = !*boot_id || !span_is(span_of(review->boot_id), boot_id);
	usleep(SANDBOX_END_US);
	return review_seal(review, err);
}

static int read_changes(struct review *review, struct error *err)
{
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(review->fd, CHANGES, &text, CHANGES_FILE_MAX);

	if (r < 0)
		return error_sys(err, r, "cannot read %s/" CHANGES, review->path);
	if (!changes_parse(buf_span(&text), &review->changes))
		return error_set(err, -EINVAL,
		                 "%s/" CHANGES " is damaged; remove it, and the changes will be "
		                 "listed anew",
		                 review->path);
	return open_sides(review, err);
}

int review_load(struct review *review, bool to_change, struct error *err)
{
	if (!review->project)
		return error_set(err, -ENOTSUP,
		                 "review %s is not in format %d; use the version of hutch that "
		                 "wrote it, or `hutch discard %s`",
		                 review->id, REVIEW_FORMAT, review->id);

	int r = to_change || !has(review, CHANGES) ? review_lock(review, err) : 0;
	/* Another command may have finished with it meanwhile. */
	if (r == 0 && has(review, ABOUT))
		r = has(review, CHANGES) ? read_changes(review, err) : recover(review, err);
	if (!to_change)
		flock(review->fd, LOCK_UN);
	return r;
}

int review_save(struct review *review, struct error *err)
{
	AUTO_BUF struct buf text = { 0 };

	if (changes_pending(&review->changes) == 0)
		return review_remove(review, err);
	changes_format(&review->changes, &text);

	int r = file_replace(review->fd, CHANGES, buf_span(&text));
	if (r == 0 && fsync(review->fd) < 0)
		r = last_errno();
	return r < 0 ? error_sys(err, r, "cannot write %s/" CHANGES, review->path) : 0;
}

int review_remove(struct review *review, struct error *err)
{
	struct error ignored;
	int r = 0;

	if (review->project && (review->host.top_fd >= 0 || open_project(review, &ignored) == 0))
		drafts_remove(review);
	/* This first, so that half a review is never taken for a whole one. */
	if (review->project && unlinkat(review->fd, ABOUT, 0) == 0 && fsync(review->fd) < 0)
		r = last_errno();
	if (r == 0)
		r = tree_remove(AT_FDCWD, review->path);
	return r < 0 ? error_sys(err, r, "cannot remove %s", review->path) : 0;
}
