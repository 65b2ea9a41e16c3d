/*
 * The process's one event loop: descriptors and timers.
 *
 * Watches and timers live inside their owners, and a zeroed one is stopped. A callback may stop or
 * free any of them, its own included.
 */
#pragma once

#include <signal.h>
#include <sys/epoll.h>

#include "base/clock.h"

struct watch;
typedef void watch_fn(struct watch *watch, uint32_t events);

struct watch {
	watch_fn *ready; /* NULL while stopped */
	int fd;
	uint32_t events;
};

struct timer;
typedef void timer_fn(struct timer *timer);

struct timer {
	timer_fn *fire;
	uint64_t due_us;
	size_t slot; /* the place in the heap, from 1; 0 while stopped */
};

int loop_init(void);
/* Waits for something to happen, and runs its callbacks. */
void loop_run_once(void);

/* Takes over `fd`, which must be a pipe, socket or the like, not a regular file. */
void watch_start(struct watch *watch, int fd, uint32_t events, watch_fn *ready);
/* With no events, not even a hang-up is reported. Does nothing while stopped. */
void watch_set(struct watch *watch, uint32_t events);
/* Hands the descriptor back, or -1 if the watch was stopped. */
int watch_release(struct watch *watch);
void watch_close(struct watch *watch);
/* Blocks the listed signals (ended by 0), and delivers them to watch_next_signal() instead. */
int watch_signals(struct watch *watch, const int *signals, watch_fn *ready);
/* The next pending signal, or 0. */
int watch_next_signal(struct watch *watch);

static inline bool watch_active(const struct watch *watch)
{
	return watch->ready != NULL;
}

/* Fires once, never before this call returns. Starting a started timer moves it. */
void timer_start(struct timer *timer, uint64_t delay_ms, timer_fn *fire);
void timer_stop(struct timer *timer);

static inline bool timer_active(const struct timer *timer)
{
	return timer->slot != 0;
}
