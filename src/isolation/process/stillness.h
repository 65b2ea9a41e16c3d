/*
 * Keeps a sandbox frozen, its agent too, without holding up the event loop. A guest can have the
 * kernel wake it, with a timer say, so it is looked at again and again.
 */
#pragma once

#include "base/loop.h"
#include "confine/freezer.h"

/* A zeroed one holds nothing. */
struct stillness {
	int proc_fd; /* borrowed */
	uint64_t look_within_ms;
	/* Once with true, when nothing runs. With false if a guest will not stay stopped. */
	void (*changed)(struct stillness *stillness, bool is_still);

	struct freezer freezer;
	struct timer timer;
	uint64_t wait_ms;
	unsigned steps, strikes;
	bool reported;
};

/* Sets aside the descriptors that the others need, while there still are some. */
void stillness_reserve(void);
/* The first three members are set first. */
void stillness_begin(struct stillness *stillness);
/* Wakes what it stopped. */
void stillness_end(struct stillness *stillness);
/* Leaves all as it is. */
void stillness_done(struct stillness *stillness);
