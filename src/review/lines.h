/* Which lines of two texts differ. Pure, and bounded in time whatever the texts are. */
#pragma once

#include "base/span.h"

struct line {
	struct span text; /* with its line break, if it has one */
	uint64_t hash;
	bool differs;
};

struct lines {
	struct line *items;
	size_t count, differing;
};

/*
 * Splits both texts, and marks lines so that the unmarked ones are the same on both sides. The
 * fewest are marked, unless finding those takes too long. The lines borrow from the texts.
 */
void lines_compare(struct span old_text, struct span new_text, struct lines *old,
                   struct lines *new);
void lines_done(struct lines *lines);
#define AUTO_LINES CLEANUP(lines_done)

/* Not for telling apart what a guest made to look alike. Start with a `hash` of 0. */
uint64_t hash_bytes(uint64_t hash, struct span bytes);
