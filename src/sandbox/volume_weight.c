/*
 * The size limit of a volume, which no quota backs. What goes through its clerk is counted as it
 * passes. What guests write is polled for, as in a layer: a volume cannot have grown by more than
 * its file system has, so it is walked only when that could put it over the limit, and now and
 * then.
 */

#include "base/log.h"
#include "policy/quantity.h"
#include "sandbox/volume_internal.h"

#define POLL_MS 100
#define QUICK_WEIGHING_MS 10
#define WEIGH_AT_LEAST_EVERY_MS 30000
/* A volume that cannot be weighed this many times in a row counts as overgrown. */
#define FAILURES_MAX 3

int volume_refuse_full(const struct volume *volume, struct error *err)
{
	return error_set(err, -ENOSPC,
	                 "volume '%s' has no room under the disk limit (%s); remove files from it, "
	                 "or raise the limit with `hutch serve --disk`",
	                 volume->info.name,
	                 limit_format(LIMIT_DISK, volume->volumes->bytes_max).text);
}

static void stop_writers(struct volume *volume)
{
	struct list told = LIST_INIT(told);

	/* One that is told may release any. */
	while (!list_empty(&volume->holds))
		list_append(&told, list_shift(&volume->holds));
	while (!list_empty(&told)) {
		struct volume_hold *hold =
			CONTAINER_OF(list_shift(&told), struct volume_hold, link);

		list_append(&volume->holds, &hold->link);
		hold->overgrown(hold);
	}
}

static void note_failure(struct volume *volume, const struct error *err)
{
	struct weight *weight = &volume->weight;

	weight->is_known = false;
	if (++weight->failures == FAILURES_MAX)
		log_line("cannot weigh volume %s, so it counts as full: %s", volume->info.id,
		         err->text);
}

static void on_weight(void *owner, const struct file_entry *entry)
{
	((struct volume *)owner)->weight.found = entry->size;
}

static int weigh(struct volume *volume, struct error *err);

static void serve_queued(struct volume *volume)
{
	struct error err;

	if (list_empty(&volume->queued))
		return;
	while (!list_empty(&volume->queued))
		list_append(&volume->waiting, list_shift(&volume->queued));
	if (weigh(volume, &err) < 0)
		volume_tell_waiting(volume, &err);
}

static void on_weighed(void *owner, const struct call_end *end)
{
	struct volume *volume = owner;
	struct weight *weight = &volume->weight;
	/* A tree too deep to weigh always has the same, endless weight, whatever is added. */
	bool grew =
		weight->found == INT64_MAX || (weight->is_known && weight->found > weight->bytes);

	volume->call = NULL;
	weight->took_ms = clock_monotonic_ms() - weight->began_ms;
	if (end->failure) {
		note_failure(volume, &end->error);
	} else {
		weight->bytes = weight->found;
		weight->charged_before = 0;
		weight->failures = 0;
		weight->is_known = true;
		if (grew && weight->bytes >= volume->volumes->bytes_max)
			stop_writers(volume);
	}
	volume_tell_waiting(volume, end->failure ? &end->error : NULL);
	serve_queued(volume);
}

static int weigh(struct volume *volume, struct error *err)
{
	static const struct call_ops ops = { .file = on_weight, .ended = on_weighed };
	struct weight *weight = &volume->weight;
	int r = volume_call(volume, VERB_WEIGH, &ops, err);

	if (r < 0) {
		note_failure(volume, err);
		return r;
	}
	filesystem_note_growth(volume->volumes->fd, &volume->volumes->growth);
	weight->at_growth = volume->volumes->growth.total;
	weight->began_ms = clock_monotonic_ms();
	weight->charged_before += TAKE(weight->charged, 0);
	weight->is_stale = false;
	weight->is_polled = !list_empty(&volume->holds);
	return 0;
}

/* A volume that has been released is weighed one last time. */
static bool is_due(const struct volume *volume)
{
	const struct weight *weight = &volume->weight;
	uint64_t growth = volume->volumes->growth.total - weight->at_growth;

	if (!weight->is_known || list_empty(&volume->holds))
		return true;
	return growth > 0 && (weight->bytes + growth >= volume->volumes->bytes_max ||
	                      clock_monotonic_ms() - weight->began_ms > WEIGH_AT_LEAST_EVERY_MS);
}

static void on_poll(struct timer *timer)
{
	struct volumes *volumes = CONTAINER_OF(timer, struct volumes, poll);
	struct error err;

	filesystem_note_growth(volumes->fd, &volumes->growth);
	for (struct volume *volume = NULL; (volume = volumes_next(volumes, volume));) {
		if (!volume->weight.is_polled)
			continue;
		if (volume->weight.failures >= FAILURES_MAX)
			stop_writers(volume);
		if (!volume->call && is_due(volume))
			weigh(volume, &err);
		timer_start(timer, POLL_MS, on_poll);
	}
}

void volume_hold(struct volume *volume, struct volume_hold *hold)
{
	struct volumes *volumes = volume->volumes;

	hold->volume = volume;
	list_append(&volume->holds, &hold->link);
	if (volumes->bytes_max == UNLIMITED || TAKE(volume->weight.is_polled, true))
		return;
	filesystem_note_growth(volumes->fd, &volumes->growth);
	volume->weight.at_growth = volumes->growth.total - volume->weight.charged;
	if (!timer_active(&volumes->poll))
		timer_start(&volumes->poll, POLL_MS, on_poll);
}

void volume_release(struct volume_hold *hold)
{
	list_remove(&hold->link);
	hold->volume = NULL;
}

static uint64_t estimate(const struct weight *weight)
{
	return weight->bytes + weight->charged_before + weight->charged;
}

int volume_charge(struct volume *volume, uint64_t bytes, struct error *err)
{
	struct weight *weight = &volume->weight;
	uint64_t most = volume->volumes->bytes_max;

	weight->is_stale = true;
	if (most != UNLIMITED && (!weight->is_known || estimate(weight) + bytes >= most))
		return volume_refuse_full(volume, err);
	weight->charged += bytes;
	return 0;
}

void volume_note_removal(struct volume *volume)
{
	volume->weight.is_stale = true;
}

bool volume_reweigh(struct volume_visit *visit)
{
	struct volume *volume = visit->volume;
	const struct weight *weight = &volume->weight;
	uint64_t most = volume->volumes->bytes_max;
	bool is_in_doubt = weight->is_stale || weight->is_polled || volume->call;
	bool is_worth_it = weight->took_ms <= QUICK_WEIGHING_MS || estimate(weight) > most / 2;
	struct error err;

	if (most == UNLIMITED || (weight->is_known && !(is_in_doubt && is_worth_it)))
		return false;
	/* One that is under way may have passed the place where room was made. */
	if (volume->call)
		list_append(&volume->queued, &visit->waiting_link);
	else if (weigh(volume, &err) == 0)
		list_append(&volume->waiting, &visit->waiting_link);
	return volume->call != NULL;
}
