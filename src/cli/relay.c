#include "cli/relay.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "cli/options.h"

#define CHUNK (64 * KIB)
#define TERMINAL_HOLDS (256 * KIB)
#define CATCH_UP_WITHIN_MS 1000

/*
 * After `hutch exec` the sandbox lives on, and something there may still hold the other end, or
 * even write to it. So the end is not awaited, but announced.
 */
static bool finishing;
static int finishing_fd = -1;

void thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	int r = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r != 0) {
		log_line("cannot start a thread: %s", strerror(r));
		_exit(EXIT_HUTCH_FAILED);
	}
}

static void set_flag(bool *flag, bool value)
{
	__atomic_store_n(flag, value, __ATOMIC_SEQ_CST);
}

static bool get_flag(const bool *flag)
{
	return __atomic_load_n(flag, __ATOMIC_SEQ_CST);
}

static size_t capacity(int fd)
{
	int size = fcntl(fd, F_GETPIPE_SZ);

	return size > 0 ? (size_t)size : TERMINAL_HOLDS;
}

static int carry_all(struct relay *relay)
{
	struct pollfd awaited[] = { { relay->from, POLLIN }, { finishing_fd, POLLIN } };
	size_t left = SIZE_MAX; /* until we are finishing */
	char bytes[CHUNK];
	int r = 0;

	while (r == 0 && left > 0) {
		if (left == SIZE_MAX && get_flag(&finishing))
			left = capacity(relay->from);
		set_flag(&relay->busy, true);

		ssize_t got = read(relay->from, bytes, sizeof(bytes));
		if (got < 0 && errno == EAGAIN && left == SIZE_MAX) {
			set_flag(&relay->busy, false);
			poll(awaited, ARRAY_LEN(awaited), -1);
			continue;
		}
		if (got <= 0)
			break;
		size_t len = (size_t)got;
		left -= left == SIZE_MAX ? 0 : MIN(len, left);
		len = relay->filter ? relay->filter(relay, bytes, len) : len;
		r = fd_write_all(relay->to, (struct span){ bytes, len });
	}
	return r;
}

static void *carry(void *argument)
{
	struct relay *relay = argument;
	int r = carry_all(relay);

	relay->failed = r < 0 && r != -EPIPE;
	if (relay->failed)
		log_line("cannot write the command's output: %s", strerror(-r));
	/* If our reader has left, the guest now gets its SIGPIPE. */
	fd_close(&relay->from);
	set_flag(&relay->ended, true);
	return NULL;
}

static void begin(struct relay *relay)
{
	if (finishing_fd < 0)
		finishing_fd = eventfd(0, EFD_CLOEXEC);
	relay->from = watch_release(&relay->waiting);
	relay->started = true;
	thread_start(&relay->thread, carry, relay);
}

static void on_first_output(struct watch *watch, uint32_t events)
{
	if (events & EPOLLIN)
		begin(CONTAINER_OF(watch, struct relay, waiting));
	else
		watch_close(watch);
}

void relay_start(struct relay *relay, int from, int to)
{
	fd_set_nonblocking(from);
	relay->to = to;
	watch_start(&relay->waiting, from, EPOLLIN, on_first_output);
}

bool relay_catch_up(struct relay *relay, int probe_fd)
{
	uint64_t deadline_ms = clock_monotonic_ms() + CATCH_UP_WITHIN_MS;
	struct pollfd probe = { probe_fd, POLLIN };

	do {
		bool has_more = poll(&probe, 1, 0) > 0 && probe.revents & POLLIN;

		if (has_more && watch_active(&relay->waiting))
			begin(relay);
		/* In this order: what the thread has read, it is busy with. */
		if (!relay->started || get_flag(&relay->ended) ||
		    (!has_more && !get_flag(&relay->busy)))
			return true;
		usleep(200);
	} while (clock_monotonic_ms() < deadline_ms);
	return false;
}

bool relay_finish(struct relay *relay)
{
	set_flag(&finishing, true);
	if (finishing_fd >= 0)
		eventfd_write(finishing_fd, 1);
	if (watch_active(&relay->waiting)) {
		relay->from = watch_release(&relay->waiting);
		carry(relay);
	} else if (TAKE(relay->started, false)) {
		pthread_join(relay->thread, NULL);
	}
	return !relay->failed;
}
