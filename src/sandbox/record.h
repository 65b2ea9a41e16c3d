/* What the store is told, as sealed JSON: it holds tokens, and whatever clients put in variables.
 */
#pragma once

#include "sandbox/internal.h"
#include "sandbox/store.h"

/* Adds the format to `object`. */
int record_seal(struct fleet *fleet, const char *id, json_t *object, struct buf *out,
                struct error *err);
int record_open(const struct fleet *fleet, const char *id, struct span sealed, json_t **out,
                struct error *err);
/* Seals it for the store. On failure `done` is not called. */
int record_put(struct fleet *fleet, const struct store_change *change, json_t *object,
               struct error *err);
/* A table as one object, by id. */
int record_read_all(struct fleet *fleet, enum store_table table, json_t **out, struct error *err);
/* The same, as an array in order of "serial". Each gains its "id". */
int record_read_in_order(struct fleet *fleet, enum store_table table, json_t **out,
                         struct error *err);
uint64_t record_number(const json_t *object, const char *key);
/* A record of the level `process` has no such member: the result is NULL. */
#define RECORD_LEVEL "isolation"
json_t *record_from_level(enum level level);
enum level record_level(const json_t *object);
json_t *record_from_list(const struct strv *list);
void record_to_list(json_t *array, struct strv *out);

json_t *sandbox_to_record(const struct sandbox *sandbox);
/* It is added to the fleet, as starting. */
struct sandbox *sandbox_from_record(struct fleet *fleet, const char *id, json_t *record);
/* Of what may change in a sandbox's life. */
void sandbox_take_record(struct sandbox *sandbox, json_t *record);

/* In adopt.c: takes over the sandboxes of these records, or forgets them. */
void fleet_adopt(struct fleet *fleet, json_t *records);
