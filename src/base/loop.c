#include "base/loop.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"

static int epoll_fd = -1;
static struct epoll_event batch[64];
static int batch_count;

/* A binary heap, earliest first. Slot 0 is not used. */
static struct timer **heap;
static size_t heap_count, heap_size;

int loop_init(void)
{
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	return epoll_fd < 0 ? last_errno() : 0;
}

void watch_start(struct watch *watch, int fd, uint32_t events, watch_fn *ready)
{
	*watch = (struct watch){ .ready = ready, .fd = fd };
	watch_set(watch, events);
}

void watch_set(struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (!watch_active(watch) || events == watch->events)
		return;
	int op = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
	if (epoll_ctl(epoll_fd, op, watch->fd, &event) < 0) {
		/* The kernel is out of memory, and a deaf loop would enforce nothing. */
		log_line("cannot watch a descriptor: %s", strerror(errno));
		abort();
	}
	watch->events = events;
	for (int i = 0; !events && i < batch_count; i++)
		if (batch[i].data.ptr == watch)
			batch[i].data.ptr = NULL;
}

int watch_release(struct watch *watch)
{
	if (!watch_active(watch))
		return -1;
	watch_set(watch, 0);
	watch->ready = NULL;
	return TAKE_FD(watch->fd);
}

void watch_close(struct watch *watch)
{
	int fd = watch_release(watch);

	fd_close(&fd);
}

int watch_signals(struct watch *watch, const int *signals, watch_fn *ready)
{
	sigset_t set;

	sigemptyset(&set);
	for (; *signals; signals++)
		sigaddset(&set, *signals);
	int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (fd < 0)
		return last_errno();
	sigprocmask(SIG_BLOCK, &set, NULL);
	watch_start(watch, fd, EPOLLIN, ready);
	return 0;
}

int watch_next_signal(struct watch *watch)
{
	struct signalfd_siginfo info;

	return read(watch->fd, &info, sizeof(info)) == sizeof(info) ? (int)info.ssi_signo : 0;
}

static void heap_put(size_t slot, struct timer *timer)
{
	heap[slot] = timer;
	timer->slot = slot;
}

/* Finds the place of `timer`, starting from the vacant `slot`. */
static void heap_settle(size_t slot, struct timer *timer)
{
	for (; slot > 1 && heap[slot / 2]->due_us > timer->due_us; slot /= 2)
		heap_put(slot, heap[slot / 2]);
	for (size_t child; (child = 2 * slot) <= heap_count; slot = child) {
		if (child < heap_count && heap[child + 1]->due_us < heap[child]->due_us)
			child++;
		if (heap[child]->due_us >= timer->due_us)
			break;
		heap_put(slot, heap[child]);
	}
	heap_put(slot, timer);
}

void timer_stop(struct timer *timer)
{
	if (!timer_active(timer))
		return;
	struct timer *last = heap[heap_count--];
	if (last != timer)
		heap_settle(timer->slot, last);
	timer->slot = 0;
}

void timer_start(struct timer *timer, uint64_t delay_ms, timer_fn *fire)
{
	timer_stop(timer);
	timer->fire = fire;
	timer->due_us = clock_monotonic_us() + MIN(delay_ms, UINT64_MAX / 2000) * 1000;
	if (++heap_count >= heap_size) {
		heap_size = 2 * heap_count + 14;
		heap = xresize(heap, heap_size, sizeof(struct timer *));
	}
	heap_settle(heap_count, timer);
}

static int wait_ms(void)
{
	if (heap_count == 0)
		return -1;
	uint64_t now_us = clock_monotonic_us(), due_us = heap[1]->due_us;
	return due_us <= now_us ? 0 : (int)MIN((due_us - now_us + 999) / 1000, 3600000);
}

void loop_run_once(void)
{
	batch_count = epoll_wait(epoll_fd, batch, ARRAY_LEN(batch), wait_ms());
	for (int i = 0; i < batch_count; i++) {
		struct watch *watch = batch[i].data.ptr;

		if (watch)
			watch->ready(watch, batch[i].events);
	}
	batch_count = 0;

	for (uint64_t now_us = clock_monotonic_us(); heap_count > 0 && heap[1]->due_us <= now_us;) {
		struct timer *timer = heap[1];

		timer_stop(timer);
		timer->fire(timer);
	}
}
