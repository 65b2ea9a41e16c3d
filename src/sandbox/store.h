/* The record of which sandboxes exist. It is written before a sandbox is made, off the event loop.
 */
#pragma once

#include "base/error.h"

struct store;

struct sandbox_record {
	const char *id, *template_name, *metadata;
	uint64_t started_ms, ends_ms; /* Unix time */
};

/* `err` is NULL on success. */
typedef void store_done_fn(void *owner, const struct error *err);

/* Forgets the sandboxes of an earlier server, which ended with it, and says how many those were. */
int store_open(const char *folder, struct store **out, size_t *forgotten, struct error *err);
/* Finishes what was asked for. Accepts NULL. */
void store_close(struct store *store);

/* These take effect in the order called. Without `done`, a failure is logged. */
void store_put(struct store *store, const struct sandbox_record *record, store_done_fn *done,
               void *owner);
void store_delete(struct store *store, const char *id);
