/* Secrets that clients store. They are sealed under a key that is kept apart from the database. */
#pragma once

#include "base/json.h"
#include "sandbox/store.h"
#include "state/state.h"

#define VAULT_SECRETS_MAX 1000
#define VAULT_VALUE_MAX (16 * KIB)

struct vault;

/* `changed` is called whenever a value has been replaced or removed. */
int vault_open(const struct state *state, struct store *store, void (*changed)(void *owner),
               void *owner, struct vault **out, struct error *err);
/* After the store has been closed. Accepts NULL. */
void vault_close(struct vault *vault);

/* In order of creation, or NULL past the last. Do not keep these across a turn of the loop. */
const struct secret_record *vault_at(const struct vault *vault, size_t index);
const struct secret_record *vault_find(const struct vault *vault, const char *id_or_name);
/* The value that a reference stands for, on the heap, or NULL. */
char *vault_reveal(const struct vault *vault, struct span reference);

/*
 * Each takes effect once it is on disk, and then calls `done` with the secret's id. -EEXIST for a
 * name that is taken, and -EAGAIN while an earlier change to the same secret is still being
 * written.
 */
typedef void vault_done_fn(void *owner, const char *id, const struct error *err);
int vault_create(struct vault *vault, const char *name, bool random_reference, struct span value,
                 const char *metadata, vault_done_fn *done, void *owner, struct error *err);
/* `metadata` may be NULL, to keep it. */
int vault_update(struct vault *vault, const struct secret_record *secret, struct span value,
                 const char *metadata, vault_done_fn *done, void *owner, struct error *err);
int vault_delete(struct vault *vault, const struct secret_record *secret, vault_done_fn *done,
                 void *owner, struct error *err);
/* The change goes on, but its owner hears nothing. */
void vault_forget_owner(struct vault *vault, const void *owner);

/* For other records that hold something secret. Only the same `id` opens one; else NULL. */
int vault_seal(struct vault *vault, const char *id, struct span text, struct buf *out,
               struct error *err);
char *vault_unseal(const struct vault *vault, const char *id, struct span sealed);
