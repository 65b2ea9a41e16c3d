/* Both ends of a link in one process, with a pair of pipes for the transport. */
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "channel/channel.h"
#include "link/wire.h"
#include "unit/support.h"

#define PLENTY (3 * MIB)

struct end {
	struct link *link;
	struct fds accepted; /* the far ends of what it was asked to join */
	struct buf messages;
	struct error failure;
	int parkings, greetings, renewals;
};

static struct end inside, outside;
static int inward[2], outward[2];
static int dialled_fd;

static int on_opened(void *owner, enum tunnel_kind kind, struct span fields)
{
	int ours, theirs;

	if (span_equal(fields, SPAN("\1\0\0\0\0")))
		return -EPERM;
	assert_int_equal(socket_pair(kind == TUNNEL_DNS ? SOCK_DGRAM : SOCK_STREAM, &ours, &theirs),
	                 0);
	fd_set_nonblocking(ours);
	fds_push(&((struct end *)owner)->accepted, ours);
	return theirs;
}

static int on_message(void *owner, uint8_t type, struct span fields)
{
	buf_add_u8(&((struct end *)owner)->messages, type);
	return 0;
}

static void on_parked(void *owner)
{
	((struct end *)owner)->parkings++;
}

static void on_failed(void *owner, const struct error *err)
{
	((struct end *)owner)->failure = *err;
}

static void on_greeted(void *owner, bool is_new)
{
	inside.greetings++;
	inside.renewals += is_new;
}

static int make_pair(void *owner, int *a, int *b)
{
	return socket_pair(SOCK_STREAM, a, b);
}

static const struct link_ops ops = { on_opened, on_message, on_parked,
	                             on_failed, on_greeted, make_pair };

static void end_done(struct end *end)
{
	link_free(end->link);
	fds_done(&end->accepted);
	buf_done(&end->messages);
	*end = (struct end){ 0 };
}

static void start_outside(void)
{
	outside.link = link_new(false, &ops, &outside);
	link_unpark(outside.link, outward[0], inward[1]);
}

static int set_up(void **state)
{
	fixture_set_up(state);
	signal(SIGPIPE, SIG_IGN);
	assert_true(pipe(inward) == 0 && pipe(outward) == 0);
	inside.link = link_new(true, &ops, &inside);
	link_unpark(inside.link, inward[0], outward[1]);
	start_outside();
	return 0;
}

static int tear_down(void **state)
{
	end_done(&inside);
	end_done(&outside);
	for (int i = 0; i < 2; i++) {
		fd_close(&inward[i]);
		fd_close(&outward[i]);
	}
	return fixture_tear_down(state);
}

struct pair {
	int near, far;
};

static void pair_done(struct pair *pair)
{
	fd_close(&pair->near);
	fd_close(&pair->far);
}
#define AUTO_PAIR CLEANUP(pair_done)

static int open_from(struct end *end, enum tunnel_kind kind, struct span fields)
{
	int ours, theirs;

	assert_int_equal(socket_pair(SOCK_STREAM, &ours, &theirs), 0);
	fd_set_nonblocking(ours);
	link_open_tunnel(end->link, kind, fields, theirs);
	return ours;
}

static struct pair join(enum tunnel_kind kind)
{
	struct end *from = kind == TUNNEL_CHANNEL ? &outside : &inside;
	struct end *to = kind == TUNNEL_CHANNEL ? &inside : &outside;
	int fd = open_from(from, kind, SPAN(""));

	RUN_UNTIL(to->accepted.count > 0);
	return (struct pair){ fd, fds_shift(&to->accepted) };
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

static void expect_next(int fd, struct span wanted)
{
	AUTO_BUF struct buf got = { 0 };

	for (ssize_t len = 1; len > 0 && buf_len(&got) < wanted.len;) {
		RUN_UNTIL(is_readable(fd));
		len = fd_read_into(fd, &got, wanted.len - buf_len(&got));
	}
	expect_span(buf_span(&got), wanted);
}

static void expect_end(int fd)
{
	RUN_UNTIL(is_readable(fd));
	assert_true(read(fd, &(char){ 0 }, 1) <= 0);
}

static void expect_to_carry(int from, int to, struct span bytes)
{
	assert_int_equal(fd_write_all(from, bytes), 0);
	expect_next(to, bytes);
}

/* Writes until nothing more is taken. Returns how much was. */
static size_t fill(int fd)
{
	size_t total = 0;

	for (size_t before = 1; total != before && total < 4 * PLENTY; settle()) {
		before = total;
		for (ssize_t len; (len = write(fd, zeros(MIB).data, 4 * KIB)) > 0;)
			total += (size_t)len;
	}
	return total;
}

static size_t count_tunnels(const struct end *end)
{
	size_t total = 0;

	ARRAY_EACH(count, end->link->counts)
		total += *count;
	return total;
}

static void each_direction_closes_by_itself(void **state)
{
	AUTO_PAIR struct pair pair = join(TUNNEL_SHARE);

	expect_to_carry(pair.near, pair.far, SPAN("question"));
	shutdown(pair.near, SHUT_WR);
	expect_end(pair.far);
	expect_to_carry(pair.far, pair.near, SPAN("answer"));
	fd_close(&pair.far);
	expect_end(pair.near);
	RUN_UNTIL(count_tunnels(&inside) + count_tunnels(&outside) == 0);
}

static void a_stalled_reader_holds_up_only_its_own(void **state)
{
	AUTO_PAIR struct pair stalled = join(TUNNEL_SHARE), other = join(TUNNEL_SHARE);
	size_t taken = fill(stalled.near);

	assert_in_range(taken, MIB, PLENTY);
	expect_to_carry(other.near, other.far, SPAN("goes by"));
	expect_next(stalled.far, zeros(taken));
	expect_to_carry(stalled.near, stalled.far, SPAN("goes on"));
}

static void a_writer_learns_that_its_reader_has_gone(void **state)
{
	AUTO_PAIR struct pair pair = join(TUNNEL_SHARE);

	fill(pair.near);
	fd_close(&pair.far);
	RUN_UNTIL(write(pair.near, "x", 1) < 0 && errno != EAGAIN);
	RUN_UNTIL(count_tunnels(&inside) + count_tunnels(&outside) == 0);
}

static void a_refused_tunnel_is_closed(void **state)
{
	AUTO_CLOSE int fd = open_from(&inside, TUNNEL_SHARE, SPAN("\1\0\0\0\0"));

	expect_end(fd);
	RUN_UNTIL(count_tunnels(&inside) + count_tunnels(&outside) == 0);
}

static void the_outside_keeps_the_cap_itself(void **state)
{
	int near_fds[17], far_fds[16];

	for (size_t i = 0; i < ARRAY_LEN(far_fds); i++) {
		struct pair pair = join(TUNNEL_SHARE);

		near_fds[i] = pair.near;
		far_fds[i] = pair.far;
	}
	inside.link->counts[TUNNEL_SHARE]--;
	near_fds[16] = open_from(&inside, TUNNEL_SHARE, SPAN(""));
	expect_end(near_fds[16]);
	assert_int_equal(outside.accepted.count, 0);
	expect_to_carry(near_fds[15], far_fds[15], SPAN("the last that fits"));
	ARRAY_EACH(fd, near_fds)
		fd_close(fd);
	ARRAY_EACH(fd, far_fds)
		fd_close(fd);
}

static void park(void)
{
	int before = outside.parkings;

	link_park(outside.link);
	RUN_UNTIL(outside.parkings > before);
	settle();
	assert_false(is_readable(inward[0]) || is_readable(outward[0]));
}

static void nothing_is_lost_across_a_parking(void **state)
{
	AUTO_PAIR struct pair pair = join(TUNNEL_SHARE);
	size_t taken = fill(pair.near);

	park();
	link_tell(inside.link, 'a', SPAN(""));
	link_tell(outside.link, 'b', SPAN(""));
	assert_int_equal(fd_write_all(pair.far, SPAN("meanwhile")), 0);
	settle();
	assert_false(is_readable(inward[0]) || is_readable(outward[0]));

	link_unpark(outside.link, outward[0], inward[1]);
	expect_next(pair.far, zeros(taken));
	expect_next(pair.near, SPAN("meanwhile"));
	expect_span(buf_span(&outside.messages), SPAN("a"));
	expect_span(buf_span(&inside.messages), SPAN("b"));
	assert_true(inside.greetings == 2 && inside.renewals == 1);
}

static void a_new_outside_breaks_every_tunnel(void **state)
{
	AUTO_PAIR struct pair old = join(TUNNEL_SHARE);

	park();
	link_tell(inside.link, 'a', SPAN(""));
	end_done(&outside);
	start_outside();
	expect_end(old.near);
	assert_int_equal(inside.renewals, 2);

	AUTO_PAIR struct pair new = join(TUNNEL_SHARE);
	expect_to_carry(new.near, new.far, SPAN("anew"));
	assert_int_equal(buf_len(&outside.messages), 0);
}

static int dial(void *owner)
{
	return dialled_fd >= 0 ? TAKE_FD(dialled_fd) : -ECONNREFUSED;
}

static void answer_dial(void)
{
	AUTO_CLOSE int fd = -1;

	assert_int_equal(socket_pair(SOCK_STREAM, &fd, &dialled_fd), 0);
	link_unpark(outside.link, fd, fd);
}

static void a_transport_that_breaks_at_a_save_is_dialled_again(void **state)
{
	end_done(&inside);
	inside.link = link_new(true, &ops, &inside);
	link_keep_dialling(inside.link, dial);
	answer_dial();

	AUTO_PAIR struct pair pair = join(TUNNEL_SHARE);
	park();
	answer_dial();
	expect_to_carry(pair.near, pair.far, SPAN("still joined"));
	assert_int_equal(inside.failure.code, 0);

	end_done(&outside);
	RUN_UNTIL(inside.failure.code == -EPIPE);
}

static void only_an_inside_that_runs_answers_a_probe(void **state)
{
	settle();
	assert_true(link_probe(outside.link));
	assert_false(link_probe(outside.link));
	settle();
	assert_true(link_probe(outside.link));

	watch_set(&inside.link->reading, 0);
	for (int i = 0; i < 3; i++, settle())
		assert_false(link_probe(outside.link));
}

static void a_lookup_is_answered_to_its_asker(void **state)
{
	AUTO_PAIR struct pair pair;
	int dns_fd;

	assert_int_equal(socket_pair(SOCK_DGRAM, &pair.near, &dns_fd), 0);
	assert_int_equal(bind(pair.near, &(struct sockaddr){ AF_UNIX }, sizeof(sa_family_t)), 0);
	link_carry_out(inside.link, dns_fd, -1);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(fd_write_all(pair.near, SPAN("query")), 0);
		RUN_UNTIL(outside.accepted.count > 0);
		pair.far = fds_shift(&outside.accepted);
		expect_next(pair.far, SPAN("query"));
		expect_to_carry(pair.far, pair.near, SPAN("answer"));
		RUN_UNTIL(count_tunnels(&inside) + count_tunnels(&outside) == 0);
		fd_close(&pair.far);
	}
}

static void a_hostile_inside_fails_the_link(void **state)
{
	const struct {
		const char *row;
		uint32_t id;
		uint8_t type, kind;
		struct span body;
		bool is_allowed;
	} cases[] = {
		{ "a share", 100, WIRE_OPEN, TUNNEL_SHARE, SPAN(""), true },
		{ "a channel", 100, WIRE_OPEN, TUNNEL_CHANNEL, SPAN("") },
		{ "a pipe", 100, WIRE_OPEN, TUNNEL_OUTPUT, SPAN("") },
		{ "no kind", 100, WIRE_OPEN, TUNNEL_KINDS, SPAN("") },
		{ "the outside's id", 101, WIRE_OPEN, TUNNEL_SHARE, SPAN("") },
		{ "an id in use", 2, WIRE_OPEN, TUNNEL_SHARE, SPAN("") },
		{ "the largest frame", 2, WIRE_DATA, 0, zeros(FRAME_BODY_MAX), true },
		{ "a larger one", 2, WIRE_DATA, 0, zeros(FRAME_BODY_MAX + 1) },
		{ "credit for nothing", 2, WIRE_CREDIT, 0, SPAN("\0\0\0\1") },
		{ "a note that nobody reads", 2, WIRE_NOTE, 0, SPAN("") },
		{ "an answer to no mark", 2, WIRE_MARKED, 0, SPAN("") },
		{ "an answer to no parking", 0, WIRE_PARK, 0, SPAN("") },
		{ "another greeting", 0, WIRE_HELLO, 0, SPAN("") },
	};

	ARRAY_EACH(it, cases) {
		AUTO_PAIR struct pair pair = join(TUNNEL_SHARE);

		link_put(inside.link, it->id, it->type, it->kind, it->body);
		settle();
		expect(outside.failure.code == (it->is_allowed ? 0 : -EPROTO), it->row);
		pair_done(&pair);
		tear_down(state);
		set_up(state);
	}
}

static void data_beyond_the_credit_fails_the_link(void **state)
{
	AUTO_PAIR struct pair pair = join(TUNNEL_SHARE);

	fill(pair.near);
	assert_int_equal(outside.failure.code, 0);
	link_put(inside.link, 2, WIRE_DATA, 0, SPAN("x"));
	RUN_UNTIL(outside.failure.code == -EPROTO);
}

/* A real channel through the link, with one request on it. */
static struct {
	struct channel *channel;
	struct stream *stream;
	struct fds fds;
	bool is_done, has_stopped;
} host, agent;

static int on_frame(void *owner, struct frame *frame)
{
	host.is_done |= frame->type == FRAME_DONE;
	host.has_stopped |= frame->type == FRAME_STOPPED;
	while (frame->fds.count > 0)
		fds_push(&host.fds, fds_shift(&frame->fds));
	return 0;
}

static void on_lost(void *owner)
{
}

static const struct stream_ops stream_ops = { on_frame, NULL, on_lost };

static void on_request(void *owner, struct stream *stream, struct frame *request)
{
	agent.stream = stream;
	agent.fds = TAKE(request->fds, (struct fds){ 0 });
	stream_bind(stream, &stream_ops, NULL);
}

static void on_channel_failed(void *owner, const struct error *err)
{
	host.is_done = true;
	outside.failure = *err;
}

static void open_request(struct span fields, struct fds *fds)
{
	static const struct channel_ops host_ops = { .failed = on_channel_failed };
	static const struct channel_ops agent_ops = { NULL, on_request, on_channel_failed };
	struct pair pair = join(TUNNEL_CHANNEL);

	host.channel = channel_new(pair.near, &host_ops, NULL);
	agent.channel = channel_new(pair.far, &agent_ops, NULL);
	host.stream = stream_open(host.channel, FRAME_SPAWN, fields, fds, &stream_ops, NULL);
	RUN_UNTIL(agent.stream || host.is_done);
}

static int tear_down_channel(void **state)
{
	channel_free(host.channel);
	channel_free(agent.channel);
	fds_done(&host.fds);
	fds_done(&agent.fds);
	memset(&host, 0, sizeof(host));
	memset(&agent, 0, sizeof(agent));
	return tear_down(state);
}

static void finish_request(void)
{
	stream_finish(agent.stream, SPAN(""));
	RUN_UNTIL(host.is_done);
}

static void output_is_whole_before_done_though_nobody_reads_it(void **state)
{
	AUTO_BUF struct buf got = { 0 };
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	AUTO_CLOSE int output_fd = ends[0];
	open_request(SPAN(""), &(struct fds){ { ends[1], dup(ends[1]) }, 2 });
	expect_to_carry(agent.fds.items[1], output_fd, SPAN("either end"));

	/* The pipe stays open, as it does when a command leaves something behind. */
	fd_set_nonblocking(agent.fds.items[0]);
	size_t written = fill(agent.fds.items[0]);
	assert_true(write(agent.fds.items[1], "x", 1) < 0);
	finish_request();
	fd_read_all(output_fd, &got, PLENTY);
	assert_int_equal(buf_len(&got), written);
}

static void done_waits_for_output_that_the_hosts_pipe_cannot_grow_to_hold(void **state)
{
	AUTO_BUF struct buf got = { 0 };
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	AUTO_CLOSE int output_fd = ends[0];
	open_request(SPAN(""), &(struct fds){ { ends[1] }, 1 });
	assert_int_equal(fcntl(agent.fds.items[0], F_SETPIPE_SZ, MIB), MIB);
	fd_set_nonblocking(agent.fds.items[0]);

	size_t written = fill(agent.fds.items[0]);
	stream_finish(agent.stream, SPAN(""));
	RUN_UNTIL(fcntl(output_fd, F_GETPIPE_SZ) >= (int)MIB);
	settle();
	assert_false(host.is_done);
	RUN_UNTIL(host.is_done || (fd_read_into(output_fd, &got, 16 * KIB), false));
	fd_read_all(output_fd, &got, PLENTY);
	assert_int_equal(buf_len(&got), written);
}

static void a_stop_is_told_though_nobody_reads_the_output(void **state)
{
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	AUTO_CLOSE int output_fd = ends[0];
	open_request(SPAN(""), &(struct fds){ { ends[1] }, 1 });
	fd_set_nonblocking(agent.fds.items[0]);
	fill(agent.fds.items[0]);
	stream_send(agent.stream, FRAME_STOPPED, SPAN(""));
	RUN_UNTIL(host.has_stopped);
}

static void input_that_is_not_read_stays_in_the_hosts_pipe(void **state)
{
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	AUTO_PAIR struct pair input = { ends[1], dup(ends[0]) };
	open_request(SPAN(""), &(struct fds){ { ends[0] }, 1 });
	assert_int_equal(fd_write_all(input.near, SPAN("one\ntwo\n")), 0);
	expect_next(agent.fds.items[0], SPAN("one\n"));
	finish_request();
	fd_close(&input.near);
	expect_next(input.far, SPAN("two\n"));
	expect_end(input.far);
}

static void input_that_is_read_flows_to_its_end(void **state)
{
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	open_request(SPAN(""), &(struct fds){ { ends[0] }, 1 });
	expect_to_carry(ends[1], agent.fds.items[0], SPAN("first"));
	expect_to_carry(ends[1], agent.fds.items[0], zeros(40 * KIB));
	fd_close(&ends[1]);
	expect_end(agent.fds.items[0]);
}

static void a_descriptor_that_cannot_be_passed_ends_the_channel(void **state)
{
	open_request(SPAN(""), &(struct fds){ { memory_file_new(SPAN("")) }, 1 });
	assert_null(agent.stream);
	assert_int_equal(outside.failure.code, -EPIPE);
}

static bool has_rows(int fd, unsigned rows)
{
	struct winsize size;

	return ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row == rows;
}

static void a_terminal_gets_keys_and_sizes(void **state)
{
	int master_fd = posix_openpt(O_RDWR | O_NOCTTY);

	assert_int_equal(unlockpt(master_fd), 0);
	AUTO_CLOSE int slave_fd = ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY);
	open_request(SPAN(""), NULL);
	stream_send_fd(agent.stream, FRAME_STARTED, SPAN(""), master_fd);
	RUN_UNTIL(host.fds.count == 1);

	int stand_in = host.fds.items[0];
	assert_int_equal(ioctl(stand_in, TIOCSWINSZ, &(struct winsize){ 43, 132 }), 0);
	RUN_UNTIL(has_rows(slave_fd, 43));
	assert_int_equal(fd_write_all(stand_in, SPAN("hi\r")), 0);
	expect_next(slave_fd, SPAN("hi\n"));
	expect_next(stand_in, SPAN("hi\r\n"));

	assert_int_equal(fd_write_all(slave_fd, SPAN("bye\n")), 0);
	finish_request();
	assert_true(is_readable(stand_in));
	expect_next(stand_in, SPAN("bye\r\n"));
	fds_done(&host.fds);
	expect_end(slave_fd);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down_channel)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_direction_closes_by_itself),
		TEST(a_stalled_reader_holds_up_only_its_own),
		TEST(a_writer_learns_that_its_reader_has_gone),
		TEST(a_refused_tunnel_is_closed),
		TEST(the_outside_keeps_the_cap_itself),
		TEST(nothing_is_lost_across_a_parking),
		TEST(a_new_outside_breaks_every_tunnel),
		TEST(a_transport_that_breaks_at_a_save_is_dialled_again),
		TEST(only_an_inside_that_runs_answers_a_probe),
		TEST(a_lookup_is_answered_to_its_asker),
		TEST(a_hostile_inside_fails_the_link),
		TEST(data_beyond_the_credit_fails_the_link),
		TEST(output_is_whole_before_done_though_nobody_reads_it),
		TEST(done_waits_for_output_that_the_hosts_pipe_cannot_grow_to_hold),
		TEST(a_stop_is_told_though_nobody_reads_the_output),
		TEST(input_that_is_not_read_stays_in_the_hosts_pipe),
		TEST(input_that_is_read_flows_to_its_end),
		TEST(a_descriptor_that_cannot_be_passed_ends_the_channel),
		TEST(a_terminal_gets_keys_and_sizes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
