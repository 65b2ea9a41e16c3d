/*
 * The input is all that a guest says after its greeting, to a pilot that has passed it a channel
 * and a command's pipes. Whatever it is, the link must fail once, and leave no descriptor open.
 */
#include "link/link.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "fuzz/target.h"

/* It fits the socket's buffer, so it can be sent before anything reads. */
#define INPUT_MAX (64 * KIB)

static size_t failures;
static struct fds far_ends;

static int on_opened(void *owner, enum tunnel_kind kind, struct span fields)
{
	int ours, theirs;

	REQUIRE(kind == TUNNEL_SHARE || kind == TUNNEL_TCP || kind == TUNNEL_DNS);
	if (far_ends.count == FDS_MAX)
		return -EBUSY;
	REQUIRE(socket_pair(SOCK_STREAM, &ours, &theirs) == 0);
	REQUIRE(fd_write_all(ours, SPAN("an answer")) == 0);
	fds_push(&far_ends, ours);
	return theirs;
}

static int on_message(void *owner, uint8_t type, struct span fields)
{
	return type < 64 ? -EPROTO : 0;
}

static void on_failed(void *owner, const struct error *err)
{
	REQUIRE(err->code < 0 && err->text[0] != '\0');
	failures++;
}

static int make_pair(void *owner, int *a, int *b)
{
	return socket_pair(SOCK_STREAM, a, b);
}

static void on_due(struct timer *timer)
{
}

static void turn(void)
{
	static struct timer at_once;

	timer_start(&at_once, 0, on_due);
	loop_run_once();
}

static void pass_channel(struct link *link)
{
	AUTO_BUF struct buf spawn = { 0 };
	int host_fd, pilot_fd, input[2], output[2];

	REQUIRE(socket_pair(SOCK_STREAM, &host_fd, &pilot_fd) == 0);
	REQUIRE(pipe(input) == 0 && pipe(output) == 0 && write(input[1], "input", 5) == 5);

	AUTO_FDS struct fds passed = { { input[0], output[1] }, 2 };
	far_ends = (struct fds){ { host_fd, input[1], output[0] }, 3 };
	frame_add(&spawn, 1, FRAME_SPAWN, passed.count, SPAN(""));
	REQUIRE(socket_send(host_fd, buf_span(&spawn), &passed, 0) > 0);
	REQUIRE(link_open_tunnel(link, TUNNEL_CHANNEL, SPAN(""), pilot_fd) == 0);
	turn();
	turn();
}

static void say(struct span input)
{
	static const struct link_ops ops = { on_opened, on_message, NULL, on_failed,
		                             .make_pair = make_pair };
	struct link *link = link_new(false, &ops, NULL);
	AUTO_CLOSE int fd = -1, guest_fd = -1;
	AUTO_BUF struct buf hello = { 0 };

	REQUIRE(socket_pair(SOCK_STREAM, &fd, &guest_fd) == 0);
	link_unpark(link, fd, fd);
	turn();
	REQUIRE(fd_read_into(guest_fd, &hello, KIB) > 0);
	pass_channel(link);
	REQUIRE(fd_write_all(guest_fd, buf_span(&hello)) == 0 &&
	        fd_write_all(guest_fd, input) == 0);
	shutdown(guest_fd, SHUT_WR);
	for (failures = 0; failures == 0;)
		loop_run_once();
	turn();
	link_free(link);
	fds_done(&far_ends);
	REQUIRE(failures == 1);
}

static size_t count_descriptors(void)
{
	size_t count = 0;

	for (int fd = 0; fd < 32; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static size_t at_first;

	if (!at_first) {
		REQUIRE(loop_init() == 0);
		signal(SIGPIPE, SIG_IGN);
		at_first = count_descriptors();
	}
	say((struct span){ (const char *)data, MIN(size, INPUT_MAX) });
	REQUIRE(count_descriptors() == at_first);
	return 0;
}
