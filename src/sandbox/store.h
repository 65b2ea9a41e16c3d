/* The record of which sandboxes exist. It is written before a sandbox is made, off the event loop.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct store;

struct sandbox_record {
	const char *id, *template_name, *metadata;
	uint64_t started_ms, ends_ms; /* Unix time */
};

struct secret_record {
	char *id, *name;
	char *reference; /* what a header rule calls it: its name, or something unguessable */
	char *metadata;
	uint64_t version, created_ms, updated_ms;
	struct buf sealed;
};

struct secret_record secret_record_copy(const struct secret_record *record);
void secret_record_done(struct secret_record *record);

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
/* Deletes it if nothing is sealed in it. It is safely on disk before `done`, until when it is
 * borrowed. */
void store_write_secret(struct store *store, const struct secret_record *record,
                        store_done_fn *done, void *owner);
/* In order of creation. Only just after opening, as it does not wait its turn. */
int store_load_secrets(struct store *store, struct secret_record **records, size_t *count,
                       struct error *err);
