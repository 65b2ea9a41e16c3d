#include "base/alloc.h"
#include "link/passed.h"

struct entry {
	struct list link;
	struct ledger *ledger;
	uint32_t stream;
	struct tunnel *tunnels[FDS_MAX]; /* with gaps */
	struct buf notes, held;
	bool is_done;
};

static struct entry *find(struct ledger *ledger, uint32_t stream)
{
	LIST_EACH(link, &ledger->entries) {
		struct entry *entry = CONTAINER_OF(link, struct entry, link);

		if (entry->stream == stream)
			return entry;
	}
	return NULL;
}

static struct entry *find_or_add(struct ledger *ledger, uint32_t stream)
{
	struct entry *entry = find(ledger, stream);

	if (!entry) {
		entry = NEW(struct entry);
		entry->ledger = ledger;
		entry->stream = stream;
		list_append(&ledger->entries, &entry->link);
	}
	return entry;
}

static void entry_free(struct entry *entry)
{
	ARRAY_EACH(tunnel, entry->tunnels) {
		if (!*tunnel)
			continue;
		(*tunnel)->settled = NULL;
		if ((*tunnel)->kind == TUNNEL_INPUT)
			input_conclude(*tunnel);
	}
	list_remove(&entry->link);
	buf_done(&entry->notes);
	buf_done(&entry->held);
	free(entry);
}

static void release_if_flushed(struct entry *entry)
{
	ARRAY_EACH(tunnel, entry->tunnels)
		if (*tunnel && !tunnel_is_flushed(*tunnel))
			return;
	entry->ledger->release(entry->ledger, buf_span(&entry->held));
	buf_done(&entry->held);
	/* What is released goes out in a later turn, and so after what this has to say. */
	if (entry->is_done)
		entry_free(entry);
}

static void on_settled(struct tunnel *tunnel, bool is_gone)
{
	struct entry *entry = tunnel->observer;

	ARRAY_EACH(slot, entry->tunnels)
		if (is_gone && *slot == tunnel)
			*slot = NULL;
	release_if_flushed(entry);
}

void ledger_add_tunnel(struct ledger *ledger, uint32_t stream, struct tunnel *tunnel)
{
	struct entry *entry = find_or_add(ledger, stream);

	ARRAY_EACH(slot, entry->tunnels) {
		if (*slot)
			continue;
		*slot = tunnel;
		tunnel->settled = on_settled;
		tunnel->observer = entry;
		return;
	}
}

struct buf *ledger_notes(struct ledger *ledger, uint32_t stream)
{
	return &find_or_add(ledger, stream)->notes;
}

void ledger_pass(struct ledger *ledger, const struct frame *frame, struct span bytes)
{
	bool must_wait = frame->type == FRAME_DONE || frame->type == FRAME_STOPPED;
	struct entry *entry = must_wait ? find(ledger, frame->stream) : NULL;

	if (!entry) {
		ledger->release(ledger, bytes);
		return;
	}
	/* One stop stands for any number. */
	if (frame->type == FRAME_STOPPED)
		buf_done(&entry->held);
	buf_add(&entry->held, bytes);
	entry->is_done = frame->type == FRAME_DONE;
	ARRAY_EACH(tunnel, entry->tunnels) {
		if (*tunnel && (*tunnel)->kind == TUNNEL_TERMINAL)
			terminal_flush(*tunnel);
		/* Ctrl-Z has stopped the pipe's reader too. */
		if (*tunnel && (*tunnel)->kind == TUNNEL_OUTPUT && entry->is_done)
			output_flush(*tunnel);
	}
	release_if_flushed(entry);
}

void ledger_forget(struct ledger *ledger, uint32_t stream)
{
	struct entry *entry = find(ledger, stream);

	if (entry)
		entry_free(entry);
}

void ledger_done(struct ledger *ledger)
{
	while (!list_empty(&ledger->entries))
		entry_free(CONTAINER_OF(list_shift(&ledger->entries), struct entry, link));
}
