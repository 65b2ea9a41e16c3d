/*
 * The disk limit of the kept folders, since many storage classes ignore a volume's size. They can
 * have grown by no more than their file system has, so they are walked only when that could put
 * them over the limit, and now and then.
 */
#include "base/fd.h"
#include "base/filesystem.h"
#include "base/loop.h"
#include "base/tree.h"
#include "base/worker.h"
#include "sidecar/sidecar.h"

#define POLL_MS 250
#define WEIGH_AT_LEAST_EVERY_MS 30000
#define QUICK_WEIGHING_MS 50

static int volume_fd = -1;
static uint64_t limit, weight, fresh_weight;
static struct growth growth;
static uint64_t weighed_at_growth, weighed_ms, took_ms;
static struct worker *worker;
static struct job weighing;
static bool is_weighing, is_wanted;
static struct timer poll_due;
static void (*on_weighed)(uint64_t bytes, bool has_grown, bool was_wanted);

static void run_weighing(struct job *job)
{
	fresh_weight = tree_measure(volume_fd, POD_KEPT);
}

static void weigh(bool for_someone);

static void conclude(bool was_wanted)
{
	/* A tree that is too deep to walk always weighs the same. */
	bool has_grown = fresh_weight > weight || fresh_weight >= INT64_MAX;

	is_weighing = false;
	took_ms = clock_monotonic_ms() - weighed_ms;
	weight = fresh_weight;
	on_weighed(weight, has_grown, was_wanted);
	if (TAKE(is_wanted, false))
		weigh(true);
}

static void on_polled(struct job *job)
{
	conclude(false);
}

static void on_asked(struct job *job)
{
	conclude(true);
}

static void weigh(bool for_someone)
{
	is_weighing = true;
	weighed_at_growth = growth.total;
	weighed_ms = clock_monotonic_ms();
	weighing = (struct job){ .run = run_weighing, .done = for_someone ? on_asked : on_polled };
	worker_submit(worker, &weighing);
}

static bool could_be_full(void)
{
	return weight >= limit || growth.total - weighed_at_growth >= limit - weight;
}

static void on_poll(struct timer *timer)
{
	timer_start(timer, POLL_MS, on_poll);
	filesystem_note_growth(volume_fd, &growth);
	if (!is_weighing && growth.total > weighed_at_growth &&
	    (could_be_full() || clock_monotonic_ms() - weighed_ms > WEIGH_AT_LEAST_EVERY_MS))
		weigh(false);
}

bool disk_weigh_now(void)
{
	filesystem_note_growth(volume_fd, &growth);
	if (is_weighing)
		return is_wanted = true;
	if (took_ms > QUICK_WEIGHING_MS && !could_be_full())
		return false;
	weigh(true);
	return true;
}

bool disk_is_awaited(void)
{
	return is_wanted || (is_weighing && weighing.done == on_asked);
}

int disk_watch(uint64_t most, void (*weighed)(uint64_t bytes, bool has_grown, bool was_wanted),
               struct error *err)
{
	int r = volume_fd = fd_open(AT_FDCWD, POD_FILES, O_RDONLY | O_DIRECTORY, 0);

	if (r < 0 || (r = worker_new(&worker)) < 0)
		return error_sys(err, r, "cannot watch the sandbox's volume");
	limit = most;
	on_weighed = weighed;
	/* One that was paused over its limit is not blamed for that again. */
	weight = INT64_MAX;
	filesystem_note_growth(volume_fd, &growth);
	weigh(false);
	timer_start(&poll_due, POLL_MS, on_poll);
	return 0;
}
