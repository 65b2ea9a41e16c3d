#include "agent/exits.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/list.h"
#include "channel/frame.h"

#define KEPT_MS 30000
#define KEPT_MAX 512

struct exit {
	struct list link;
	uint64_t ended_ms;
	pid_t pid;
	char *tag;
	struct buf outcome;
};

static struct list exits = LIST_INIT(exits); /* oldest first */
static size_t count;

bool request_names(struct span request, pid_t pid, const char *tag)
{
	struct span wanted;

	if (field_find(request, FIELD_TAG, &wanted))
		return tag && span_is(wanted, tag);
	return field_number(request, FIELD_PID, 0) == (uint64_t)pid;
}

/* No timer does this, so that an idle agent stays asleep. */
static void forget_old(void)
{
	LIST_EACH(link, &exits) {
		struct exit *old = CONTAINER_OF(link, struct exit, link);

		if (count <= KEPT_MAX && clock_monotonic_ms() - old->ended_ms < KEPT_MS)
			return;
		list_remove(link);
		count--;
		buf_done(&old->outcome);
		free(old->tag);
		free(old);
	}
}

void exits_record(pid_t pid, const char *tag, struct span outcome)
{
	struct exit *latest = NEW(struct exit);

	latest->ended_ms = clock_monotonic_ms();
	latest->pid = pid;
	latest->tag = tag ? xstrdup(tag) : NULL;
	buf_add(&latest->outcome, outcome);
	list_append(&exits, &latest->link);
	count++;
	forget_old();
}

pid_t exits_find(struct span request, struct span *outcome)
{
	pid_t pid = 0;

	forget_old();
	LIST_EACH(link, &exits) {
		const struct exit *kept = CONTAINER_OF(link, struct exit, link);

		if (request_names(request, kept->pid, kept->tag)) {
			pid = kept->pid;
			*outcome = buf_span(&kept->outcome);
		}
	}
	return pid;
}
