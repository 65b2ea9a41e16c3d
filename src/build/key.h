/* Keys of the step cache: digests of all that a step's result depends on. */
#pragma once

#include "base/sha256.h"
#include "base/strv.h"

struct key;

struct key *key_new(void);
void key_free(struct key **key);
#define AUTO_KEY CLEANUP(key_free)

void key_add_bytes(struct key *key, struct span bytes);
/* These two mark where their value ends. `text` may be NULL. */
void key_add_text(struct key *key, const char *text);
void key_add_list(struct key *key, const struct strv *list);
/* Nothing may be added afterwards. */
struct sha256_text key_finish(struct key *key);
