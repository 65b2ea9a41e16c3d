#include "gateway/lookup.h"

#include <netdb.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/worker.h"
#include "gateway/sockets.h"

#define THREADS 32
#define RUNNING_PER_SANDBOX 4
#define ENTRIES_MAX 256
#define KEEP_MS 30000
#define KEEP_FAILURE_MS 1000

struct entry {
	struct list link, waiters;
	struct lookups *owner; /* NULL once its sandbox has gone */
	struct hostname name;
	enum {
		QUEUED,
		RUNNING,
		KNOWN
	} state;
	struct job job;
	struct lane *lane;
	struct lookup_result result;
	uint64_t expires_ms;
};

static struct lane {
	struct worker *worker;
	size_t load;
} lanes[THREADS];

static void resolve(struct job *job)
{
	struct entry *entry = CONTAINER_OF(job, struct entry, job);
	struct lookup_result *result = &entry->result;
	struct addrinfo *found = NULL;
	int r = getaddrinfo(entry->name.text, NULL,
	                    &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);

	result->no_such_name = r == EAI_NONAME || r == EAI_NODATA;
	for (struct addrinfo *at = found; at && result->count < LOOKUP_ADDRESSES_MAX;
	     at = at->ai_next)
		result->addresses[result->count++] = ip_of_socket_address(at->ai_addr, NULL);
	if (found)
		freeaddrinfo(found);
}

static void start_queued(struct lookups *lookups);

static void on_resolved(struct job *job)
{
	struct entry *entry = CONTAINER_OF(job, struct entry, job);
	const struct lookup_result result = entry->result;
	struct list waiters;

	entry->lane->load--;
	if (!entry->owner) {
		free(entry);
		return;
	}
	entry->state = KNOWN;
	entry->expires_ms = clock_monotonic_ms() + (result.count ? KEEP_MS : KEEP_FAILURE_MS);
	entry->owner->running--;
	start_queued(entry->owner);
	/* A waiter may look up more, and so push this entry out. */
	list_init(&waiters);
	while (!list_empty(&entry->waiters))
		list_append(&waiters, list_shift(&entry->waiters));
	while (!list_empty(&waiters)) {
		struct lookup_waiter *waiter =
			CONTAINER_OF(list_shift(&waiters), struct lookup_waiter, link);

		waiter->done(waiter, &result);
	}
}

/* Threads are made as they are needed, and a slow name holds up only the one that it is on. */
static struct lane *idlest_lane(void)
{
	struct lane *best = NULL;

	ARRAY_EACH(lane, lanes) {
		if ((best && best->load == 0) || (!lane->worker && worker_new(&lane->worker) < 0))
			break;
		if (!best || lane->load < best->load)
			best = lane;
	}
	return best;
}

static void start_queued(struct lookups *lookups)
{
	LIST_EACH(link, &lookups->entries) {
		struct entry *entry = CONTAINER_OF(link, struct entry, link);

		if (lookups->running == RUNNING_PER_SANDBOX)
			return;
		if (entry->state != QUEUED || !(entry->lane = idlest_lane()))
			continue;
		entry->state = RUNNING;
		entry->job = (struct job){ .run = resolve, .done = on_resolved };
		entry->lane->load++;
		lookups->running++;
		worker_submit(entry->lane->worker, &entry->job);
	}
}

static void forget(struct lookups *lookups, struct entry *entry)
{
	list_remove(&entry->link);
	lookups->count--;
	while (!list_empty(&entry->waiters))
		list_shift(&entry->waiters);
	if (entry->state == RUNNING)
		entry->owner = NULL;
	else
		free(entry);
}

const struct lookup_result *lookups_find(struct lookups *lookups, const struct hostname *name,
                                         struct lookup_waiter *waiter)
{
	static const struct lookup_result too_many = { .not_tried = true };
	uint64_t now_ms = clock_monotonic_ms();
	struct entry *found = NULL;

	LIST_EACH(link, &lookups->entries) {
		struct entry *entry = CONTAINER_OF(link, struct entry, link);

		if (entry->state == KNOWN &&
		    (entry->expires_ms <= now_ms || lookups->count == ENTRIES_MAX))
			forget(lookups, entry);
		else if (strcmp(entry->name.text, name->text) == 0)
			found = entry;
	}
	if (found && found->state == KNOWN)
		return &found->result;
	if (!found && (lookups->count == ENTRIES_MAX || !idlest_lane()))
		return &too_many;
	if (!found) {
		found = NEW(struct entry);
		found->owner = lookups;
		found->name = *name;
		list_init(&found->waiters);
		list_append(&lookups->entries, &found->link);
		lookups->count++;
		start_queued(lookups);
	}
	list_append(&found->waiters, &waiter->link);
	return NULL;
}

void lookups_init(struct lookups *lookups)
{
	*lookups = (struct lookups){ 0 };
	list_init(&lookups->entries);
}

void lookups_done(struct lookups *lookups)
{
	LIST_EACH(link, &lookups->entries)
		forget(lookups, CONTAINER_OF(link, struct entry, link));
}
