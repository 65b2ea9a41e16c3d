/*
 * A sweep looks at everything, and puts right what it finds, so no event need be understood and
 * none can be missed. inotify only says when to sweep.
 */
#include <stdarg.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "confine/covers.h"
#include "project/internal.h"
#include "project/shown.h"

/* Closing an inotify instance takes longer than a short run does. */
#define FIRST_SWEEP_MS 10
#define SWEEP_EVERY_MS 1000
#define POLL_EVERY_MS 50
/* How many times as long as a sweep took we rest after it. */
#define REST_IF_URGENT 2
#define REST 100
/* A tool that replaces a file by removing it first is done by then. */
#define GONE_AFTER_MS 500
#define FINDINGS_MAX 200

const char *guard_short_path(const struct guard *guard, const char *path)
{
	const char *cwd = guard->policy->context->cwd;

	return path_within(path, cwd) && path[strlen(cwd)] == '/' ? path + strlen(cwd) + 1 : path;
}

void guard_note(struct guard *guard, const char *path, const char *action, const char *format, ...)
{
	char what[1024];
	va_list args;
	json_t *other;
	size_t i;

	va_start(args, format);
	vsnprintf(what, sizeof(what), format, args);
	va_end(args);

	AUTO_FREE char *message = xformat("%s %s", guard_short_path(guard, path), what);
	AUTO_JSON json_t *finding =
		json_pack("{s:o, s:s, s:o}", "path", json_text(span_of(path)), "action", action,
	                  "message", json_text(span_of(message)));
	json_array_foreach(guard->findings, i, other) {
		if (json_equal(finding, other))
			return;
	}
	/* Renamed files stay renamed, so it is those that may go unlisted. */
	if (json_array_size(guard->findings) <
	    FINDINGS_MAX * (strcmp(action, "made-inert") == 0 ? 1UL : 2UL))
		json_array_append(guard->findings, finding);
}

/* The guest is the owner of its folders as we are, and may have shut us out of one. */
static int open_forcibly(const struct guard *guard, const char *path)
{
	AUTO_FREE char *parent = path_parent(path);
	AUTO_CLOSE int parent_fd = path_open_parent(path, NULL);
	struct stat st;

	if (path[1] &&
	    (parent_fd == -EACCES || (parent_fd >= 0 && faccessat(parent_fd, ".", X_OK, 0) < 0))) {
		fd_close(&parent_fd);
		parent_fd = open_forcibly(guard, parent);
	}
	AUTO_CLOSE int fd = parent_fd < 0
	                            ? parent_fd
	                            : path_open_folder(parent_fd, span_of(path_name(path)), NULL);
	if (fd < 0)
		return fd;
	if (fstat(fd, &st) == 0 && (st.st_mode & 0500) != 0500 && geteuid() != 0 &&
	    shown_anywhere(guard->policy, path, true)) {
		AUTO_FREE char *handle = xformat("/proc/self/fd/%d", fd);

		chmod(handle, (st.st_mode & 07777) | 0500);
	}
	return fd_open(fd, ".", O_RDONLY | O_DIRECTORY, 0);
}

int guard_watch_folder(struct guard *guard, const char *path, bool contents_too)
{
	int fd = open_forcibly(guard, path);

	if (fd >= 0 && watch_active(&guard->changes)) {
		AUTO_FREE char *handle = xformat("/proc/self/fd/%d", fd);
		uint32_t events =
			IN_CREATE | IN_MOVED_TO | IN_DELETE | (contents_too ? IN_CLOSE_WRITE : 0);

		/* With the user's watches used up, we poll. */
		if (inotify_add_watch(guard->changes.fd, handle, events | IN_MASK_ADD) < 0)
			watch_close(&guard->changes);
	}
	return fd;
}

/* Something other than what was covered is there now. True if it is to be covered in its turn. */
static bool accept_successor(struct guard *guard, struct cover *cover)
{
	uint64_t since_ms = TAKE(cover->missing_since_ms, 0);

	if (cover->kind == COVER_HIDES || !shown_anywhere(guard->policy, cover->path, true))
		return true;
	if (since_ms && clock_monotonic_ms() - since_ms > GONE_AFTER_MS) {
		planted_make_inert(guard, cover->path);
		cover->missing_since_ms = since_ms;
		return false;
	}
	if (cover->kind == COVER_PROTECTS)
		guard_note(guard, cover->path, "replaced",
		           "was replaced on the host during the run, and was unprotected for a "
		           "moment; if you did not expect that, look at it");
	return true;
}

static void put_back(struct guard *guard, struct cover *cover, unsigned type)
{
	bool is_folder = type == S_IFDIR;
	bool fits = cover->kind == COVER_PROTECTS || is_folder == (cover->type == S_IFDIR);
	int r = cover_put_back(guard->pidfd, cover->place,
	                       fits        ? cover->source
	                       : is_folder ? BLANK_FOLDER
	                                   : BLANK_FILE);
	struct stat st;

	/* It has gone again, or the sandbox has. */
	if (r < 0 && r != -ENOENT && r != -ESRCH)
		error_format(&guard->failure, r, true,
		             "%s was replaced, so the run was ended; it cannot be covered again",
		             cover->path);
	if (lstat(cover->path, &st) == 0)
		cover->inode = st.st_ino;
	if (cover->kind == COVER_STANDS_IN)
		config_copies_refresh(guard, cover->path);
}

/* A mount falls off when the host removes or replaces the file beneath it. */
static void check_cover(struct guard *guard, struct cover *cover)
{
	unsigned type = cover->type;
	struct stat st = { 0 };

	if (lstat(cover->path, &st) < 0 && (errno == ENOENT || errno == ENOTDIR)) {
		cover->missing_since_ms = cover->missing_since_ms ?: clock_monotonic_ms();
		return;
	}
	if (guard->root_fd < 0) {
		if (st.st_ino != cover->inode || cover->missing_since_ms)
			accept_successor(guard, cover);
		return;
	}
	int r = cover_check(guard->root_fd, cover->place, &type);
	if (r == 1)
		cover->missing_since_ms = 0;
	/* When the sandbox ends, every mount goes at once. */
	if (r == 1 || r == -ENOENT || r == -ENOTDIR || r == -ELOOP ||
	    cover_check(guard->root_fd, "/proc", &(unsigned){ 0 }) != 1)
		return;
	if (r < 0 || accept_successor(guard, cover))
		put_back(guard, cover, type);
}

static void sweep(struct guard *guard)
{
	AUTO_FREE char *watched = NULL;

	for (size_t i = 0; i < guard->cover_count; i++) {
		AUTO_FREE char *folder = path_parent(guard->covers[i].path);

		if (!watched || strcmp(watched, folder) != 0) {
			AUTO_CLOSE int fd = guard_watch_folder(guard, folder, false);

			free(watched);
			watched = TAKE_PTR(folder);
		}
		check_cover(guard, &guard->covers[i]);
	}
	planted_sweep(guard);
}

static void on_due(struct timer *timer);

/* Others, such as a build's, are let wait, so that sweeping takes a hundredth of the time at most.
 */
static bool is_urgent(const struct guard *guard, const char *name)
{
	for (size_t i = 0; i < guard->cover_count; i++)
		if (strcmp(path_name(guard->covers[i].path), name) == 0)
			return true;
	for (size_t i = 0; i < guard->vacancies.count; i++)
		if (strcmp(path_name(guard->vacancies.items[i]), name) == 0)
			return true;
	return strcmp(name, "commondir") == 0;
}

static void on_changes(struct watch *watch, uint32_t events)
{
	struct guard *guard = CONTAINER_OF(watch, struct guard, changes);
	char bytes[16 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
	ssize_t len = read(watch->fd, bytes, sizeof(bytes));
	const struct inotify_event *event;

	for (ssize_t at = 0; at < len; at += (ssize_t)(sizeof(*event) + event->len)) {
		event = (const struct inotify_event *)(void *)(bytes + at);
		guard->is_urgent =
			guard->is_urgent || event->len == 0 || is_urgent(guard, event->name);
	}
	uint64_t due_us = guard->swept_us +
	                  MIN(guard->sweep_took_us * (guard->is_urgent ? REST_IF_URGENT : REST),
	                      SWEEP_EVERY_MS * 1000ULL);
	timer_start(&guard->due, (due_us - MIN(clock_monotonic_us(), due_us)) / 1000, on_due);
}

static void on_due(struct timer *timer)
{
	struct guard *guard = CONTAINER_OF(timer, struct guard, due);
	uint64_t began_us = clock_monotonic_us();
	int fd = guard->swept_us ? -1 : inotify_init1(IN_CLOEXEC | IN_NONBLOCK);

	if (fd >= 0)
		watch_start(&guard->changes, fd, EPOLLIN, on_changes);
	guard->is_urgent = false;
	sweep(guard);
	guard->swept_us = clock_monotonic_us();
	guard->sweep_took_us = guard->swept_us - began_us;
	timer_start(&guard->due, watch_active(&guard->changes) ? SWEEP_EVERY_MS : POLL_EVERY_MS,
	            on_due);
	if (guard->failure.code)
		guard->failed(guard->owner, &guard->failure);
}

int guard_start(struct guard *guard, int proc_fd, int pidfd,
                void (*failed)(void *owner, const struct error *err), void *owner,
                struct error *err)
{
	if (guard->cover_count == 0 && guard->tops.count == 0)
		return 0;
	int r = guard->root_fd = fd_open(proc_fd, "..", O_PATH | O_DIRECTORY, 0);
	if (r >= 0 && guard->copy_count > 0)
		r = guard->copies_fd = path_open_folder(guard->root_fd, SPAN(CONFIG_COPIES), NULL);
	if (r < 0)
		return error_sys(err, r, "cannot watch over the project's files");
	guard->pidfd = pidfd;
	guard->failed = failed;
	guard->owner = owner;
	timer_start(&guard->due, FIRST_SWEEP_MS, on_due);
	return 0;
}

json_t *guard_finish(struct guard *guard)
{
	if (guard->root_fd < 0)
		return guard->findings;
	timer_stop(&guard->due);
	watch_close(&guard->changes);
	fd_close(&guard->root_fd);
	guard->failure.code = 0;
	if (guard->tops.count > 0)
		sweep(guard);
	if (guard->failure.code)
		guard_note(guard, guard->policy->context->cwd, "unchecked",
		           "is not safe to use: %s", guard->failure.text);
	config_copies_conclude(guard);
	return guard->findings;
}

void guard_free(struct guard *guard)
{
	if (!guard)
		return;
	for (size_t i = 0; i < guard->cover_count; i++)
		cover_done(&guard->covers[i]);
	for (size_t i = 0; i < guard->copy_count; i++) {
		free(guard->copies[i].path);
		buf_done(&guard->copies[i].additions);
		buf_done(&guard->copies[i].given);
		buf_done(&guard->copies[i].original);
	}
	for (size_t i = 0; i < guard->index_count; i++) {
		free(guard->indexes[i].git_dir);
		strv_done(&guard->indexes[i].linked);
	}
	free(guard->covers);
	free(guard->copies);
	free(guard->indexes);
	git_repositories_done(&guard->repositories);
	strv_done(&guard->hidden);
	strv_done(&guard->configs_read);
	strv_done(&guard->pinned);
	strv_done(&guard->tops);
	strv_done(&guard->vacancies);
	json_decref(guard->findings);
	fd_close(&guard->copies_fd);
	free(guard);
}
