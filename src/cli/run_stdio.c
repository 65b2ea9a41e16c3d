#include "cli/run_stdio.h"

#include <limits.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/fd.h"

#define CHUNK (64 * KIB)
#define BACKGROUND_RETRY_MS 200

/* Held while input is on its way between our stdin and the guest's pipe, or is being given back. */
static pthread_mutex_t input_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t
	input_peeked; /* bytes that the guest has been shown, but that are still in our stdin */
static size_t input_from_file;
static bool input_over;

static void await(int fd, short events)
{
	poll(&(struct pollfd){ .fd = fd, .events = events }, 1, -1);
}

/* Waits for input even if the descriptor does not. */
static ssize_t read_some(int fd, char *bytes, size_t size)
{
	ssize_t len;

	while ((len = read(fd, bytes, size)) < 0 && (errno == EAGAIN || errno == EINTR))
		await(fd, POLLIN);
	return len;
}

static void discard_input(size_t len)
{
	char bytes[PIPE_BUF];

	for (ssize_t got;
	     len > 0 && (got = read(STDIN_FILENO, bytes, MIN(len, sizeof(bytes)))) > 0;)
		len -= (size_t)got;
}

/*
 * A command that does not read a piped stdin must leave it for the next, as in `... | while read`.
 * So the first bytes are only copied, into a pipe of one slot, which has room again just when the
 * guest has read them all. Then they are consumed, and the guest is known to be a reader.
 */
static void peek_until_read(int to)
{
	int size = fcntl(to, F_GETPIPE_SZ);

	if (fcntl(to, F_SETPIPE_SZ, 1) < 0)
		return;
	await(STDIN_FILENO, POLLIN);
	pthread_mutex_lock(&input_lock);
	ssize_t len = input_over ? 0 : tee(STDIN_FILENO, to, PIPE_BUF, SPLICE_F_NONBLOCK);
	input_peeked = (size_t)MAX(len, 0);
	pthread_mutex_unlock(&input_lock);

	await(to, POLLOUT);
	pthread_mutex_lock(&input_lock);
	discard_input(TAKE(input_peeked, 0));
	pthread_mutex_unlock(&input_lock);
	fcntl(to, F_SETPIPE_SZ, size);
}

/* Moves only what the pipe takes at once, so that the file's position is always accounted for. */
static void carry_from_file(int to, char bytes[CHUNK])
{
	fd_set_nonblocking(to);
	for (bool more = true; more;) {
		await(to, POLLOUT);
		pthread_mutex_lock(&input_lock);
		ssize_t len = input_over ? 0 : read(STDIN_FILENO, bytes, CHUNK);
		more = len > 0;
		if (more) {
			ssize_t written = write(to, bytes, (size_t)len);

			written = MAX(written, 0);
			input_from_file += (size_t)written;
			lseek(STDIN_FILENO, written - len, SEEK_CUR);
		}
		pthread_mutex_unlock(&input_lock);
	}
}

static bool has_type(int fd, mode_t type)
{
	struct stat st;

	return fstat(fd, &st) == 0 && (st.st_mode & S_IFMT) == type;
}

static void *carry_input(void *argument)
{
	int *to = argument;
	bool done = has_type(STDIN_FILENO, S_IFREG) && lseek(STDIN_FILENO, 0, SEEK_CUR) >= 0;
	char bytes[CHUNK];

	if (done)
		carry_from_file(*to, bytes);
	else if (has_type(STDIN_FILENO, S_IFIFO))
		peek_until_read(*to);
	while (!done && !__atomic_load_n(&input_over, __ATOMIC_RELAXED)) {
		ssize_t len = read_some(STDIN_FILENO, bytes, sizeof(bytes));

		/* In the background a terminal cannot be read, for now. */
		if (len < 0 && errno == EIO && tcgetpgrp(STDIN_FILENO) > 0)
			poll(NULL, 0, BACKGROUND_RETRY_MS);
		else
			done = len <= 0 ||
			       fd_write_all(*to, (struct span){ bytes, (size_t)len }) < 0;
	}
	fd_close(to);
	return NULL;
}

/* Under root the guest is not the pipe's owner, yet must be able to open /dev/stdout. */
static int open_pipe(int ends[2])
{
	return pipe2(ends, O_CLOEXEC) < 0 || fchmod(ends[0], 0666) < 0 ? last_errno() : 0;
}

static bool is_null(int fd)
{
	struct stat st;

	return fstat(fd, &st) == 0 && S_ISCHR(st.st_mode) && st.st_rdev == makedev(1, 3);
}

static int prepare_input(struct run_stdio *stdio)
{
	int ends[2], r = open_pipe(ends);

	if (r < 0)
		return r;
	fds_push(&stdio->guest_ends, ends[0]);
	stdio->input_fd = ends[1];
	if (is_null(STDIN_FILENO))
		fd_close(&stdio->input_fd);
	else if ((stdio->input_end_fd = fcntl(ends[0], F_DUPFD_CLOEXEC, 0)) < 0)
		return last_errno();
	return 0;
}

static int prepare_output(struct run_stdio *stdio, int fd)
{
	struct fds *guest_ends = &stdio->guest_ends;
	int ends[2];

	/* One pipe for both, so that what is written to them stays in order. */
	if (fd == STDERR_FILENO && is_same_file(STDOUT_FILENO, fd)) {
		ends[1] = fcntl(guest_ends->items[guest_ends->count - 1], F_DUPFD_CLOEXEC, 0);
		if (ends[1] < 0)
			return last_errno();
	} else {
		int r = open_pipe(ends);

		if (r < 0)
			return r;
		relay_start(&stdio->outputs[fd - 1], ends[0], fd);
	}
	fds_push(guest_ends, ends[1]);
	return 0;
}

int run_stdio_init(struct run_stdio *stdio, struct error *err)
{
	*stdio = (struct run_stdio){ .input_fd = -1, .input_end_fd = -1 };

	int r = terminal_init(&stdio->terminal, err);
	if (r < 0)
		return r;
	for (int fd = STDIN_FILENO; r == 0 && fd <= STDERR_FILENO; fd++)
		if (!(stdio->terminal.streams & (unsigned)(SPAWN_TERMINAL_IN << fd)))
			r = fd == STDIN_FILENO ? prepare_input(stdio) : prepare_output(stdio, fd);
	return r < 0 ? error_sys(err, r, "cannot create the command's pipes") : 0;
}

int run_stdio_start(struct run_stdio *stdio, int master_fd)
{
	int r = terminal_connect(&stdio->terminal, master_fd);

	stdio->carries_input = r == 0 && stdio->input_fd >= 0;
	if (stdio->carries_input)
		thread_start(&stdio->input_thread, carry_input, &stdio->input_fd);
	return r;
}

static void give_back_input(const struct run_stdio *stdio)
{
	int unread = 0;

	pthread_mutex_lock(&input_lock);
	__atomic_store_n(&input_over, true, __ATOMIC_RELAXED);
	ioctl(stdio->input_end_fd, FIONREAD, &unread);
	discard_input(input_peeked - MIN((size_t)unread, input_peeked));
	input_peeked = 0;
	if (input_from_file > 0)
		lseek(STDIN_FILENO, -(off_t)MIN((size_t)unread, input_from_file), SEEK_CUR);
	pthread_mutex_unlock(&input_lock);
}

int run_stdio_finish(struct run_stdio *stdio)
{
	fds_done(&stdio->guest_ends);
	if (stdio->carries_input) {
		give_back_input(stdio);
		pthread_detach(stdio->input_thread);
	}

	bool is_whole = terminal_finish(&stdio->terminal);
	ARRAY_EACH(relay, stdio->outputs)
		is_whole &= relay_finish(relay);
	return is_whole ? 0 : -EIO;
}
