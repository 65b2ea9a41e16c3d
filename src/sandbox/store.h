/* A fleet's records, which are written in order, off the event loop. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct cluster;
struct store;

enum store_table {
	TABLE_SANDBOXES,
	TABLE_SNAPSHOTS,
	TABLE_SETTINGS,
	TABLE_COUNT,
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

struct store_change {
	enum store_table table;
	const char *id;
	bool durable;        /* it outlasts a power cut, and not only the server */
	store_done_fn *done; /* without it, a failure is logged */
	void *owner;
};

int store_open(const char *folder, struct store **out, struct error *err);
/* Of its tables, only the settings have rows. One that has changed since it was read is -ESTALE. */
struct store *store_open_shared(struct cluster *cluster, const char *scope);
/* Finishes what was asked for. Accepts NULL. */
void store_close(struct store *store);

/* Replaces a row, or deletes it if `sealed` is empty. Changes take effect in the order called. */
void store_put(struct store *store, const struct store_change *change, struct span sealed);
/* Deletes it if nothing is sealed in it. It is safely on disk before `done`, until when it is
 * borrowed. */
void store_write_secret(struct store *store, const struct secret_record *record,
                        store_done_fn *done, void *owner);
/* In order of creation. Only just after opening, as it does not wait its turn. */
int store_load_secrets(struct store *store, struct secret_record **records, size_t *count,
                       struct error *err);
/* True for a shared store, which then calls `changed` whenever they are to be loaded again. */
bool store_follow_secrets(struct store *store, void (*changed)(void *owner), void *owner);
/* Only just after opening, too. It stops at the first row that `visit` fails on. */
int store_read(struct store *store, enum store_table table,
               int (*visit)(void *owner, const char *id, struct span sealed, struct error *err),
               void *owner, struct error *err);
