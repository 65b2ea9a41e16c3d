/* What the store's own files share. */
#pragma once

#include "base/fd.h"
#include "layers/store.h"

#define STORE_LAYERS "layers"
#define STORE_RECORDS "records"
#define STORE_NAMES "names"
/* In there, this and an owner's name make the folder of that owner's names. */
#define OWNER_MARK "~"
/* A name's file has a record's id, and then perhaps this. */
#define NAME_PRIVATE " private"
#define STORE_STEPS "steps"
#define STORE_WORK "work"
/* In a layer's folder, beside its tree. */
#define LAYER_BYTES "bytes"
#define LAYER_OWNER "owner" /* the operator's have none */

/*
 * Opens something in the store and locks it. The store's own lock is that of ".": collection has it
 * exclusively while it chooses, and all else shares it between finding a thing and locking that.
 */
int store_lock(const struct template_store *store, const char *path, int operation);
/* Creates or replaces a file durably. The caller has the store's lock. */
int store_write(const struct template_store *store, const char *folder, const char *name,
                struct span contents);
int store_sync_folder(const struct template_store *store, const char *folder);
/* A fresh path in STORE_WORK. On the heap. */
char *store_work_name(void);
/* As template_store_run_inside(), but root, who needs no namespace, just calls the function. */
int store_run_with_access(const struct template_store *store,
                          int (*function)(void *context, struct error *err), void *context,
                          struct error *err);

bool layer_id_is_valid(const char *id);
/* Whether it was made for the store's owner. */
bool layer_is_own(const struct template_store *store, const char *id);
/* What it takes on disk, or 0 if it is gone. */
uint64_t layer_measure(const struct template_store *store, const char *id);
int record_read(const struct template_store *store, const char *id, struct template_record *out,
                struct error *err);
/* The caller has the store's lock. */
int record_open_locked(const struct template_store *store, const char *id,
                       struct template_handle *out, struct error *err);
