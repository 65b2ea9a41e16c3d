/*
 * The watch, the lists and the answers to writes all tell of the same objects, in any order. Their
 * resourceVersions, which Kubernetes defines to be comparable as numbers, say which is the newest.
 */
#include "kube/mirror.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/strv.h"
#include "base/text.h"

#define PAGE_ITEMS 250
#define WATCH_FOR_S 300
#define FIRST_PAUSE_MS 100
#define PAUSE_MAX_MS 3000
#define CATCH_UP_WITHIN_MS 2000
/*
 * Strangers can ask for a sandbox by any id, and must not be able to flood the API server. So
 * beyond a number of lists at once, or in a second, callers share a list of all. Those leave the
 * server idle for several times as long as they take.
 */
#define LISTINGS_MAX 16
#define LISTINGS_A_SECOND 50
#define BULK_REST_MS 100
#define BULK_REST_TIMES 4

struct listing {
	struct list link, waiters;
	struct mirror *mirror;
	char *label, *value; /* NULL for all */
	bool is_first;       /* a watch is to follow it */
	json_t *seen;
	uint64_t began_ms;
	struct kube_call *call;
	struct timer start;
};

struct mirror {
	struct kube *kube;
	struct mirror_spec spec;
	char *selector;
	json_t *objects;
	json_t *gone;     /* names, with the version by which the watch will have said so too */
	uint64_t version; /* up to which it has seen all; 0 if it needs a list */
	uint64_t highest; /* that `version` has been */
	struct list listings;
	size_t listing_count, listings_this_second;
	uint64_t second, no_bulk_before_ms;
	struct listing *next_in_bulk; /* a list of all that has not been asked for yet */
	struct kube_call *watch;
	struct timer again;
	uint64_t pause_ms, watch_began_ms;
	bool is_listed;
	struct error failure; /* its code is 0 while all is well */
};

static uint64_t number_of(const char *version)
{
	uint64_t number = 0;

	span_to_u64(span_of(version), &number);
	return number;
}

static uint64_t version_of(const json_t *object)
{
	return number_of(kube_text(object, "metadata.resourceVersion"));
}

static uint64_t known_version(const struct mirror *mirror, const char *name)
{
	json_t *known = json_object_get(mirror->objects, name);

	return known ? number_of(kube_text(known, "version"))
	             : (uint64_t)json_integer_value(json_object_get(mirror->gone, name));
}

/* Takes over `now`, which may be NULL. */
static void replace(struct mirror *mirror, const char *name, uint64_t version, json_t *now)
{
	AUTO_JSON json_t *before = json_incref(json_object_get(mirror->objects, name)), *kept = now;

	if (now)
		json_object_set(mirror->objects, name, now);
	else if (version > mirror->version)
		json_object_set_new(mirror->gone, name, json_integer((json_int_t)version));
	if (!now)
		json_object_del(mirror->objects, name);
	if (mirror->spec.changed && (before || now))
		mirror->spec.changed(mirror->spec.owner, before, now);
}

static void take(struct mirror *mirror, json_t *object, bool is_deleted)
{
	const char *name = kube_text(object, "metadata.name");
	uint64_t version = version_of(object);
	json_t *digest = NULL;

	if (version <= known_version(mirror, name))
		return;
	if (!is_deleted && !kube_field(object, "metadata.deletionTimestamp")) {
		digest = mirror->spec.digest(object);
		json_object_set_new(digest, "name", json_string(name));
		json_object_set(digest, "version", kube_field(object, "metadata.resourceVersion"));
	}
	replace(mirror, name, version, digest);
}

void mirror_note(struct mirror *mirror, json_t *object)
{
	if (version_of(object) > mirror->version)
		take(mirror, object, false);
}

static void advance_to(struct mirror *mirror, uint64_t version)
{
	const char *name;
	json_t *until;
	void *next;

	mirror->version = MAX(mirror->version, version);
	mirror->highest = MAX(mirror->highest, version);
	json_object_foreach_safe(mirror->gone, next, name, until)
	{
		if ((uint64_t)json_integer_value(until) <= mirror->version)
			json_object_del(mirror->gone, name);
	}
}

static void add_selector(struct buf *query, const char *own, const char *label, const char *value)
{
	AUTO_BUF struct buf selector = { 0 };

	buf_add(&selector, span_of(own));
	if (label)
		buf_format(&selector, "%s%s=%s", own ? "," : "", label, value);
	buf_add(query, SPAN("labelSelector="));
	text_add_percent(query, buf_span(&selector), "");
}

static void note_outcome(struct mirror *mirror, const struct error *err)
{
	if (mirror->is_listed && !err != !mirror->failure.code)
		log_line(err ? "cannot follow the cluster's %s, and will keep trying: %s"
		             : "following the cluster's %s again%s",
		         mirror->spec.kind->plural, err ? err->text : "");
	mirror->failure = err ? *err : (struct error){ 0 };
}

static void on_again(struct timer *timer);

static void go_on_later(struct mirror *mirror)
{
	timer_start(&mirror->again, mirror->pause_ms + clock_monotonic_us() % mirror->pause_ms / 2,
	            on_again);
	mirror->pause_ms = MIN(2 * mirror->pause_ms, PAUSE_MAX_MS);
}

static bool on_event(void *owner, json_t *event)
{
	struct mirror *mirror = owner;
	const char *type = kube_text(event, "type");
	json_t *object = json_object_get(event, "object");

	/* A 410, or a version from the future, as after etcd has been restored. */
	if (strcmp(type, "ERROR") == 0) {
		mirror->version = 0;
		return false;
	}
	if (strcmp(type, "BOOKMARK") != 0)
		take(mirror, object, strcmp(type, "DELETED") == 0);
	advance_to(mirror, version_of(object));
	return true;
}

static void on_watch_ended(void *owner, json_t *object, const struct error *err)
{
	struct mirror *mirror = owner;

	mirror->watch = NULL;
	if (clock_monotonic_ms() - mirror->watch_began_ms > 10ULL * PAUSE_MAX_MS)
		mirror->pause_ms = FIRST_PAUSE_MS;
	/* After a failure, a list shows soonest that the server is back. */
	if (err)
		mirror->version = 0;
	if (err && err->code != KUBE_EXPIRED)
		note_outcome(mirror, err);
	go_on_later(mirror);
}

static void watch(struct mirror *mirror)
{
	AUTO_BUF struct buf query = { 0 };

	add_selector(&query, mirror->selector, NULL, NULL);
	buf_format(&query, "&resourceVersion=%" PRIu64, mirror->version);
	mirror->watch_began_ms = clock_monotonic_ms();
	mirror->watch = kube_send(
		mirror->kube,
		&(struct kube_request){ KUBE_GET, mirror->spec.kind, .query = buf_string(&query),
	                                .done = on_watch_ended, .owner = mirror, .event = on_event,
	                                .watch_for_s =
	                                        WATCH_FOR_S + clock_monotonic_us() % WATCH_FOR_S });
}

static void listing_free(struct listing *listing)
{
	listing->mirror->listing_count--;
	list_remove(&listing->link);
	kube_cancel(listing->call);
	timer_stop(&listing->start);
	json_decref(listing->seen);
	free(listing->label);
	free(listing->value);
	free(listing);
}

static void drop_unseen(struct listing *listing, uint64_t version)
{
	struct mirror *mirror = listing->mirror;
	AUTO_STRV struct strv unseen = { 0 };
	const char *name;
	json_t *digest;

	json_object_foreach(mirror->objects, name, digest) {
		if (!json_object_get(listing->seen, name) &&
		    known_version(mirror, name) <= version &&
		    (!listing->label ||
		     strcmp(json_get_string(digest, listing->label) ?: "", listing->value) == 0))
			strv_add(&unseen, name);
	}
	for (size_t i = 0; i < unseen.count; i++)
		replace(mirror, unseen.items[i], version, NULL);
}

static void conclude(struct listing *listing, uint64_t version, const struct error *err)
{
	struct mirror *mirror = listing->mirror;
	uint64_t now_ms = clock_monotonic_ms();

	if (!err)
		drop_unseen(listing, version);
	if (!err && !listing->label && !listing->is_first)
		mirror->no_bulk_before_ms =
			MAX(mirror->no_bulk_before_ms,
		            now_ms + BULK_REST_TIMES * (now_ms - listing->began_ms));
	if (listing->is_first && (!err || err->code != KUBE_EXPIRED))
		note_outcome(mirror, err);
	if (listing->is_first && err) {
		go_on_later(mirror);
	} else if (listing->is_first) {
		mirror->is_listed = true;
		advance_to(mirror, version);
		watch(mirror);
	}
	while (!list_empty(&listing->waiters)) {
		struct mirror_waiter *waiter =
			CONTAINER_OF(list_shift(&listing->waiters), struct mirror_waiter, link);

		waiter->is_current = !err;
		waiter->done(waiter);
	}
	listing_free(listing);
}

/* etcd has been restored from a backup, so the newest is no longer what has the highest version. */
static void forget_versions(struct mirror *mirror)
{
	const char *name;
	json_t *digest;

	json_object_foreach(mirror->objects, name, digest)
		json_object_set_new(digest, "version", json_string("0"));
	json_object_clear(mirror->gone);
	mirror->highest = 0;
}

static void ask_for_page(struct listing *listing, const char *token);

static void on_page(void *owner, json_t *page, const struct error *err)
{
	struct listing *listing = owner;
	json_t *item;
	size_t i;

	listing->call = NULL;
	if (page && listing->is_first && version_of(page) < listing->mirror->highest)
		forget_versions(listing->mirror);
	json_array_foreach(json_object_get(page, "items"), i, item) {
		json_object_set_new(listing->seen, kube_text(item, "metadata.name"), json_true());
		mirror_note(listing->mirror, item);
	}
	if (*kube_text(page, "metadata.continue"))
		ask_for_page(listing, kube_text(page, "metadata.continue"));
	else
		conclude(listing, version_of(page), err);
}

static void ask_for_page(struct listing *listing, const char *token)
{
	struct mirror *mirror = listing->mirror;
	AUTO_BUF struct buf query = { 0 };

	add_selector(&query, mirror->selector, listing->label, listing->value);
	buf_format(&query, "&limit=%d&continue=", PAGE_ITEMS);
	text_add_percent(&query, span_of(token), "");
	listing->call = kube_send(
		mirror->kube, &(struct kube_request){
				      KUBE_GET, mirror->spec.kind, .query = buf_string(&query),
				      .done = on_page, .owner = listing,
				      .patience_ms = listing->is_first ? 0 : CATCH_UP_WITHIN_MS });
}

static void on_start(struct timer *timer)
{
	struct listing *listing = CONTAINER_OF(timer, struct listing, start);
	struct mirror *mirror = listing->mirror;

	listing->began_ms = clock_monotonic_ms();
	if (mirror->next_in_bulk == listing && listing->began_ms < mirror->no_bulk_before_ms) {
		timer_start(timer, mirror->no_bulk_before_ms - listing->began_ms, on_start);
		return;
	}
	if (mirror->next_in_bulk == listing) {
		mirror->next_in_bulk = NULL;
		mirror->no_bulk_before_ms = listing->began_ms + BULK_REST_MS;
	}
	listing->seen = json_object();
	if (!listing->is_first && mirror->failure.code)
		conclude(listing, 0, &mirror->failure);
	else
		ask_for_page(listing, "");
}

static struct listing *listing_new(struct mirror *mirror, const char *label, const char *value)
{
	struct listing *listing = NEW(struct listing);

	listing->mirror = mirror;
	listing->label = label ? xstrdup(label) : NULL;
	listing->value = label ? xstrdup(value) : NULL;
	list_init(&listing->waiters);
	list_append(&mirror->listings, &listing->link);
	mirror->listing_count++;
	timer_start(&listing->start, 0, on_start);
	return listing;
}

void mirror_catch_up(struct mirror *mirror, const char *label, const char *value,
                     struct mirror_waiter *waiter)
{
	uint64_t second = clock_monotonic_ms() / 1000;
	struct listing *listing = mirror->next_in_bulk;

	if (TAKE(mirror->second, second) != second)
		mirror->listings_this_second = 0;
	if (label && mirror->listing_count < LISTINGS_MAX &&
	    mirror->listings_this_second++ < LISTINGS_A_SECOND)
		listing = listing_new(mirror, label, value);
	if (!listing)
		listing = mirror->next_in_bulk = listing_new(mirror, NULL, NULL);
	list_append(&listing->waiters, &waiter->link);
}

static void on_again(struct timer *timer)
{
	struct mirror *mirror = CONTAINER_OF(timer, struct mirror, again);

	if (mirror->version > 0)
		watch(mirror);
	else
		listing_new(mirror, NULL, NULL)->is_first = true;
}

struct mirror *mirror_new(struct kube *kube, const struct mirror_spec *spec)
{
	struct mirror *mirror = NEW(struct mirror);

	*mirror = (struct mirror){
		kube,          *spec,         spec->selector ? xstrdup(spec->selector) : NULL,
		json_object(), json_object(), .pause_ms = FIRST_PAUSE_MS
	};
	list_init(&mirror->listings);
	timer_start(&mirror->again, 0, on_again);
	return mirror;
}

void mirror_free(struct mirror *mirror)
{
	if (!mirror)
		return;
	while (!list_empty(&mirror->listings))
		listing_free(CONTAINER_OF(list_shift(&mirror->listings), struct listing, link));
	kube_cancel(mirror->watch);
	timer_stop(&mirror->again);
	json_decref(mirror->objects);
	json_decref(mirror->gone);
	free(mirror->selector);
	free(mirror);
}

int mirror_await(struct mirror *mirror, struct error *err)
{
	while (!mirror->is_listed && !mirror->failure.code)
		loop_run_once();
	*err = mirror->failure;
	return mirror->is_listed ? 0 : err->code;
}

json_t *mirror_get(const struct mirror *mirror, const char *name)
{
	return name ? json_object_get(mirror->objects, name) : NULL;
}

json_t *mirror_all(const struct mirror *mirror)
{
	return mirror->objects;
}

bool mirror_is_live(const struct mirror *mirror)
{
	return !mirror->failure.code;
}
