#include "base/alloc.h"
#include "sandbox/store_kind.h"

struct secret_record secret_record_copy(const struct secret_record *record)
{
	struct secret_record copy = {
		xstrdup(record->id),       xstrdup(record->name), xstrdup(record->reference),
		xstrdup(record->metadata), record->version,       record->created_ms,
		record->updated_ms
	};

	buf_add(&copy.sealed, buf_span(&record->sealed));
	return copy;
}

void secret_record_done(struct secret_record *record)
{
	free(record->id);
	free(record->name);
	free(record->reference);
	free(record->metadata);
	buf_done(&record->sealed);
}

void store_close(struct store *store)
{
	if (store)
		store->ops->close(store);
}

void store_put(struct store *store, const struct store_change *change, struct span sealed)
{
	store->ops->put(store, change, sealed);
}

void store_write_secret(struct store *store, const struct secret_record *record,
                        store_done_fn *done, void *owner)
{
	store->ops->write_secret(store, record, done, owner);
}

int store_load_secrets(struct store *store, struct secret_record **records, size_t *count,
                       struct error *err)
{
	return store->ops->load_secrets(store, records, count, err);
}

bool store_follow_secrets(struct store *store, void (*changed)(void *owner), void *owner)
{
	store->secrets_changed = changed;
	store->owner = owner;
	return store->ops->is_shared;
}

int store_read(struct store *store, enum store_table table,
               int (*visit)(void *owner, const char *id, struct span sealed, struct error *err),
               void *owner, struct error *err)
{
	return store->ops->read(store, table, visit, owner, err);
}
