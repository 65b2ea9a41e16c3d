/*
 * Follows the escape sequences that go to a terminal, to know which modes a program has left on.
 * It holds no pointer and allocates nothing, so it can be shared with another process.
 */
#pragma once

#include "base/buf.h"

/* A zeroed one stands for a terminal with nothing on. */
struct screen_modes {
	uint32_t switched; /* a bit for each private mode that is not at its default */
	bool alternate, keypad, other_keys;
	struct kitty_keys {
		unsigned pushed;
		bool set;
	} kitty[2]; /* the main screen and the alternate one each have their own */

	/* The sequence that is under way. */
	uint8_t state, prefix, count;
	bool odd; /* it has intermediate bytes, or too many numbers */
	unsigned numbers[16];
};

void screen_modes_follow(struct screen_modes *modes, struct span output);
/* Adds what turns them off: nothing, if nothing is on. */
void screen_modes_add_reset(const struct screen_modes *modes, struct buf *out);
