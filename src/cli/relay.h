/* Carries a guest's output to one of our descriptors, on a thread that starts with the first byte.
 */
#pragma once

#include <pthread.h>

#include "base/loop.h"

struct relay {
	/* Optional, and called on the thread. Returns how many of the bytes are left to write. */
	size_t (*filter)(struct relay *relay, char *bytes, size_t len);

	struct watch waiting;
	int from, to;
	pthread_t thread;
	bool started, failed;
	bool busy, ended; /* the thread's to change */
};

/* Takes over `from`, and makes it not block. */
void relay_start(struct relay *relay, int from, int to);
/* Waits a moment for all to be written. `probe_fd` is the caller's own copy of `from`. */
bool relay_catch_up(struct relay *relay, int probe_fd);
/*
 * Waits until what has come so far is written. After this, no other relay waits for more either.
 * False if output was lost, which it has then said. Harmless on a zeroed one.
 */
bool relay_finish(struct relay *relay);

/* Signals stay the main thread's. With SIGPIPE and SIGTTIN blocked, calls fail instead. */
void thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
