/* Damage that is the same on every run, so that a failure can be repeated. */
#pragma once

#include "base/buf.h"

/* A number below `bound`. The state may start as anything. */
size_t random_below(uint64_t *state, size_t bound);
/* Adds a copy of `original` with one to four edits. */
void mutate(uint64_t *state, struct span original, struct buf *out);
