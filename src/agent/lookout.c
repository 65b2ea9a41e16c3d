/*
 * inotify watches single folders, so each folder in a tree has a spot. A folder that appears is
 * first watched and then scanned, and what it already holds is reported as new. So a change may be
 * reported twice, but is never missed. A folder that is moved loses its spots, and is scanned anew.
 */
#include "agent/lookout.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "agent/files.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/filesystem.h"
#include "base/path.h"

#define SPOTS_MAX 16384
#define BUCKETS 1024
#define READS_TO_CATCH_UP 64

struct spot {
	struct list link, bucket_link;
	struct lookout *lookout;
	int id;     /* inotify's, which other lookouts' spots on the same folder share; or 0 */
	char *name; /* empty for the top */
};

static const struct {
	uint32_t mask;
	enum file_change change;
} meanings[] = {
	{ IN_CREATE | IN_MOVED_TO, CHANGE_CREATED },
	{ IN_MODIFY, CHANGE_WRITTEN },
	{ IN_DELETE | IN_DELETE_SELF, CHANGE_REMOVED },
	{ IN_MOVED_FROM | IN_MOVE_SELF, CHANGE_RENAMED },
	{ IN_ATTRIB, CHANGE_OF_ATTRIBUTES },
};

static struct watch instance;
static struct list lookouts = LIST_INIT(lookouts), buckets[BUCKETS];
static size_t spot_count;

static struct list *bucket_of(int id)
{
	return &buckets[(unsigned)id % BUCKETS];
}

/* With no lookout, any lookout's. */
static struct spot *find_spot(const struct lookout *lookout, int id)
{
	LIST_EACH(link, bucket_of(id)) {
		struct spot *spot = CONTAINER_OF(link, struct spot, bucket_link);

		if (spot->id == id && (!lookout || spot->lookout == lookout))
			return spot;
	}
	return NULL;
}

static void spot_free(struct spot *spot)
{
	if (spot->lookout->scanned == spot) {
		spot->lookout->scanned = NULL;
		dir_close(&spot->lookout->scan);
	}
	list_remove(&spot->link);
	list_remove(&spot->bucket_link);
	if (spot->id > 0 && !find_spot(NULL, spot->id))
		inotify_rm_watch(instance.fd, spot->id);
	spot_count--;
	free(spot->name);
	free(spot);
}

/* An empty name means all of them. */
static void drop_spots(struct list *spots, const char *name)
{
	size_t len = strlen(name);

	LIST_EACH(link, spots) {
		struct spot *spot = CONTAINER_OF(link, struct spot, link);

		if (len == 0 || (strncmp(spot->name, name, len) == 0 &&
		                 (spot->name[len] == '\0' || spot->name[len] == '/')))
			spot_free(spot);
	}
}

void lookout_fail(struct lookout *lookout, const struct error *err)
{
	if (!lookout->failure.code)
		lookout->failure = *err;
	lookout->stirred(lookout);
}

static char *join(const char *folder, const char *name)
{
	return xformat("%s%s%s", folder, *folder ? "/" : "", name);
}

static void on_turn(struct timer *timer);

static void plan_scan(struct lookout *lookout, const char *name)
{
	static const struct error too_many = {
		-EAGAIN, "a sandbox's watchers cover at most 16384 folders; watch a smaller tree"
	};

	if (spot_count == SPOTS_MAX) {
		lookout_fail(lookout, &too_many);
		return;
	}
	struct spot *spot = NEW(struct spot);
	*spot = (struct spot){ .lookout = lookout, .name = xstrdup(name) };
	spot_count++;
	list_append(&lookout->unscanned, &spot->link);
	timer_start(&lookout->turn, 0, on_turn);
}

/* To gVisor the root is on 9P, but nobody else writes to it. */
static bool is_shared(int fd)
{
	struct stat here, root;

	return filesystem_is_remote(fd) &&
	       (fstat(fd, &here) < 0 || stat("/", &root) < 0 || here.st_dev != root.st_dev);
}

static int add_watch(const struct lookout *lookout, int fd, const char *path, struct error *err)
{
	uint32_t mask = IN_ONLYDIR | IN_EXCL_UNLINK;

	if (is_shared(fd) && !lookout->allows_remote)
		return error_set(
			err, -EINVAL,
			"cannot watch %s: on a network file system, changes may go unseen; "
			"allow network mounts to watch it anyway",
			path);
	ARRAY_EACH(meaning, meanings)
		mask |= meaning->mask;

	int id = inotify_add_watch(instance.fd, fd_path(fd, ".").text, mask);
	if (id < 0 && errno == ENOSPC)
		return error_set(
			err, -EAGAIN,
			"cannot watch %s: the sandbox or its host has no inotify watch left; "
			"watch less, or raise the host's fs.inotify.max_user_watches",
			path);
	return id < 0 ? error_errno(err, "cannot watch %s", path) : id;
}

/* Gives the spot its watch, and opens it for scanning. 0 if there is nothing there to watch. */
static int open_spot(struct spot *spot, struct error *err)
{
	struct lookout *lookout = spot->lookout;
	AUTO_FREE char *path = path_resolve(lookout->top, spot->name);
	AUTO_PLACE(place);
	int r = place_find(&place, path, (struct place_rules){ 0 });
	AUTO_DIR DIR *dir = r < 0 ? NULL : dir_open(place.dir_fd, place.name);

	if (!dir) {
		r = r < 0 ? r : last_errno();
		return *spot->name && (r == -ENOENT || r == -ENOTDIR || r == -EACCES)
		               ? 0
		               : error_sys(err, r, "cannot watch %s", path);
	}
	if (filesystem_is_virtual(dirfd(dir)))
		return *spot->name ? 0
		                   : error_set(err, -EINVAL,
		                               "cannot watch %s: it reports no changes", path);
	if ((r = add_watch(lookout, dirfd(dir), path, err)) < 0)
		return r;

	struct spot *earlier = find_spot(lookout, r);
	spot->id = r;
	list_append(bucket_of(r), &spot->bucket_link);
	if (earlier)
		spot_free(earlier);
	if (lookout->recursive) {
		lookout->scanned = spot;
		lookout->scan = TAKE_PTR(dir);
	}
	return 1;
}

static void begin_scan(struct lookout *lookout)
{
	struct spot *spot = CONTAINER_OF(list_shift(&lookout->unscanned), struct spot, link);
	struct error err;
	int r = open_spot(spot, &err);

	if (r > 0)
		list_append(&lookout->spots, &spot->link);
	else
		spot_free(spot);
	if (r < 0)
		lookout_fail(lookout, &err);
}

static void scan_one(struct lookout *lookout)
{
	struct dirent *entry = dir_next(lookout->scan);
	struct stat st = { 0 };

	if (!entry) {
		dir_close(&lookout->scan);
		lookout->scanned = NULL;
		return;
	}
	AUTO_FREE char *name = join(lookout->scanned->name, entry->d_name);
	if (lookout->is_ready || entry->d_type == DT_UNKNOWN)
		fstatat(dirfd(lookout->scan), entry->d_name, &st, AT_SYMLINK_NOFOLLOW);
	if (lookout->is_ready)
		lookout->changed(lookout, CHANGE_CREATED, name);
	if (lookout->is_ready && S_ISREG(st.st_mode) && st.st_size > 0)
		lookout->changed(lookout, CHANGE_WRITTEN, name);
	if (entry->d_type == DT_DIR || S_ISDIR(st.st_mode))
		plan_scan(lookout, name);
}

static void on_turn(struct timer *timer)
{
	struct lookout *lookout = CONTAINER_OF(timer, struct lookout, turn);
	uint64_t end_us = clock_monotonic_us() + FILE_TURN_US;

	while (!lookout->failure.code && (lookout->scanned || !list_empty(&lookout->unscanned))) {
		if (clock_monotonic_us() > end_us) {
			timer_start(timer, 0, on_turn);
			return;
		}
		if (lookout->scanned)
			scan_one(lookout);
		else
			begin_scan(lookout);
	}
	if (!lookout->failure.code && !TAKE(lookout->is_ready, true))
		lookout->stirred(lookout);
}

static void report(struct spot *spot, const struct inotify_event *event)
{
	struct lookout *lookout = spot->lookout;
	bool is_own = event->len == 0;

	/* What happens to a folder below the top is reported by its parent. */
	if (lookout->failure.code || (is_own && *spot->name))
		return;

	AUTO_FREE char *name = join(spot->name, is_own ? "." : event->name);
	ARRAY_EACH(meaning, meanings) {
		if (event->mask & meaning->mask)
			lookout->changed(lookout, meaning->change, name);
	}
	if (event->mask & IN_MOVE_SELF) {
		drop_spots(&lookout->unscanned, "");
		drop_spots(&lookout->spots, "");
	} else if (lookout->recursive && event->mask & IN_ISDIR) {
		if (event->mask & IN_MOVED_FROM)
			drop_spots(&lookout->spots, name);
		if (event->mask & (IN_CREATE | IN_MOVED_TO))
			plan_scan(lookout, name);
	}
}

static void dispatch(const struct inotify_event *event)
{
	static const struct error overflow = {
		-EAGAIN, "files changed faster than they could be reported, and some changes were "
			 "missed; list the folder and watch it again"
	};

	LIST_EACH(link, &lookouts) {
		struct lookout *lookout = CONTAINER_OF(link, struct lookout, link);
		struct spot *spot = find_spot(lookout, event->wd);

		if (event->mask & IN_Q_OVERFLOW)
			lookout_fail(lookout, &overflow);
		else if (spot && event->mask & IN_IGNORED)
			spot_free(spot);
		else if (spot)
			report(spot, event);
	}
}

static bool read_events(void)
{
	char bytes[4 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
	ssize_t len = read(instance.fd, bytes, sizeof(bytes));

	for (ssize_t at = 0; at < len;) {
		const struct inotify_event *event = (const void *)(bytes + at);

		dispatch(event);
		at += (ssize_t)(sizeof(*event) + event->len);
	}
	return len > 0;
}

static void on_events(struct watch *watch, uint32_t events)
{
	read_events();
}

void lookout_catch_up(struct lookout *lookout)
{
	if (!lookout->top || lookout->failure.code)
		return;
	for (int i = 0; i < READS_TO_CATCH_UP && read_events(); i++)
		;
	on_turn(&lookout->turn);
}

static int open_instance(struct error *err)
{
	int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);

	if (fd < 0 && errno == EMFILE)
		return error_set(
			err, -EAGAIN,
			"cannot watch: the sandbox or its host has no inotify instance left; "
			"watch less, or raise the host's fs.inotify.max_user_instances");
	if (fd < 0)
		return error_errno(err, "cannot watch");
	ARRAY_EACH(bucket, buckets)
		list_init(bucket);
	watch_start(&instance, fd, EPOLLIN, on_events);
	return 0;
}

void lookout_start(struct lookout *lookout, const char *real)
{
	struct error err;

	if (!watch_active(&instance) && open_instance(&err) < 0) {
		lookout_fail(lookout, &err);
		return;
	}
	/* What is still queued happened before this lookout's time. */
	for (int i = 0; i < READS_TO_CATCH_UP && read_events(); i++)
		;
	lookout->top = xstrdup(real);
	list_init(&lookout->spots);
	list_init(&lookout->unscanned);
	list_append(&lookouts, &lookout->link);
	plan_scan(lookout, "");
}

void lookout_stop(struct lookout *lookout)
{
	if (!lookout->top)
		return;
	drop_spots(&lookout->unscanned, "");
	drop_spots(&lookout->spots, "");
	timer_stop(&lookout->turn);
	list_remove(&lookout->link);
	free(TAKE_PTR(lookout->top));
	if (list_empty(&lookouts))
		watch_close(&instance);
}
