/* Both ends of a channel, over a socket pair. sandbox.c has an agent that breaks the rules. */
#include "channel/channel.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "unit/support.h"

#define WINDOW (256 * KIB)

/* One end of a stream. */
struct party {
	struct stream *stream;
	struct buf data;
	bool done;
	size_t drained, lost;
	struct fds fds;
};

/* One end of a channel. The agent's parties are in the order of the requests. */
struct end {
	struct channel *channel;
	struct party parties[CHANNEL_STREAMS_MAX + 1];
	size_t count, greetings;
	struct error failure;
};

struct link {
	struct end host, agent;
	int host_fd; /* borrowed */
};

static void take_fds(struct party *party, struct frame *frame)
{
	while (frame->fds.count > 0)
		fds_push(&party->fds, fds_shift(&frame->fds));
}

static int on_frame(void *owner, struct frame *frame)
{
	struct party *party = owner;

	assert_false(party->done || party->lost);
	take_fds(party, frame);
	if (frame->type == FRAME_DATA)
		buf_add(&party->data, frame->body);
	if (frame->type == FRAME_DONE) {
		party->done = true;
		stream_close(TAKE_PTR(party->stream));
	}
	return 0;
}

static void on_drained(void *owner)
{
	((struct party *)owner)->drained++;
}

static void on_lost(void *owner)
{
	((struct party *)owner)->lost++;
}

static const struct stream_ops party_ops = { on_frame, on_drained, on_lost };

static void on_request(void *owner, struct stream *stream, struct frame *frame)
{
	struct end *end = owner;
	struct party *party = &end->parties[end->count++];

	party->stream = stream;
	take_fds(party, frame);
	stream_bind(stream, &party_ops, party);
}

static void on_greeted(void *owner)
{
	((struct end *)owner)->greetings++;
}

static void on_failed(void *owner, const struct error *err)
{
	struct end *end = owner;

	end->failure = *err;
	channel_free(TAKE_PTR(end->channel));
}

static const struct channel_ops host_ops = { .ready = on_greeted, .failed = on_failed };
static const struct channel_ops agent_ops = { .request = on_request, .failed = on_failed };

static struct link *link_new(void)
{
	struct link *link = NEW(struct link);
	int agent_fd;

	assert_int_equal(socket_pair(SOCK_STREAM, &link->host_fd, &agent_fd), 0);
	link->host.channel = channel_new(link->host_fd, &host_ops, &link->host);
	link->agent.channel = channel_new(agent_fd, &agent_ops, &link->agent);
	return link;
}

static void end_done(struct end *end)
{
	channel_free(end->channel);
	ARRAY_EACH(party, end->parties) {
		buf_done(&party->data);
		fds_done(&party->fds);
	}
}

static void link_free(struct link **link)
{
	end_done(&(*link)->host);
	end_done(&(*link)->agent);
	free(*link);
}
#define AUTO_LINK CLEANUP(link_free)

static struct party *ask(struct link *link, struct span fields, struct fds *fds)
{
	struct party *party = &link->host.parties[link->host.count++];

	party->stream =
		stream_open(link->host.channel, FRAME_SPAWN, fields, fds, &party_ops, party);
	return party;
}

struct pair {
	struct party *host, *agent;
};

static struct pair open_pair(struct link *link)
{
	struct pair pair = { ask(link, SPAN(""), NULL), &link->agent.parties[link->agent.count] };

	RUN_UNTIL(pair.agent->stream);
	return pair;
}

static void test_data_arrives_whole_in_order_and_before_the_end(void **state)
{
	AUTO_LINK struct link *link = link_new();
	struct pair pair = open_pair(link);
	AUTO_BUF struct buf data = { 0 };

	for (uint32_t i = 0; i < 300001; i++)
		buf_add_be32(&data, i);
	stream_send(pair.host->stream, FRAME_DATA, buf_span(&data));
	RUN_UNTIL(buf_len(&pair.agent->data) == buf_len(&data));
	stream_send(pair.agent->stream, FRAME_DATA, buf_span(&pair.agent->data));
	stream_finish(pair.agent->stream, SPAN(""));
	RUN_UNTIL(pair.host->done);

	expect_span(buf_span(&pair.host->data), buf_span(&data));
	assert_int_equal(link->host.greetings, 1);
	assert_int_equal(pair.host->lost + pair.agent->lost + pair.agent->drained, 0);
}

static void test_a_paused_stream_costs_one_window_and_blocks_no_other(void **state)
{
	AUTO_LINK struct link *link = link_new();
	struct pair stalled = open_pair(link), other = open_pair(link);

	stream_pause(stalled.host->stream, true);
	stream_send(stalled.agent->stream, FRAME_DATA, zeros(2 * MIB));
	stream_send(other.agent->stream, FRAME_DATA, zeros(2 * MIB));
	RUN_UNTIL(buf_len(&other.host->data) == 2 * MIB);
	settle();
	assert_int_equal(buf_len(&stalled.host->data), WINDOW);
	assert_true(stream_congested(stalled.agent->stream));
	assert_int_equal(stalled.agent->drained, 0);

	stream_pause(stalled.host->stream, false);
	RUN_UNTIL(buf_len(&stalled.host->data) == 2 * MIB);
	assert_false(stream_congested(stalled.agent->stream));
	assert_int_equal(stalled.agent->drained, 1);
}

static void test_every_busy_stream_gets_its_turn(void **state)
{
	AUTO_LINK struct link *link = link_new();
	struct pair pairs[20];

	ARRAY_EACH(pair, pairs)
		*pair = open_pair(link);
	ARRAY_EACH(pair, pairs) {
		stream_send(pair->agent->stream, FRAME_DATA, zeros(WINDOW + 1));
		stream_finish(pair->agent->stream, SPAN(""));
	}
	ARRAY_EACH(pair, pairs) {
		RUN_UNTIL(pair->host->done);
		assert_int_equal(buf_len(&pair->host->data), WINDOW + 1);
	}
}

static void test_a_cancel_ends_one_stream_and_drops_what_is_under_way(void **state)
{
	AUTO_LINK struct link *link = link_new();
	struct pair cancelled = open_pair(link), other = open_pair(link);

	stream_send(cancelled.agent->stream, FRAME_DATA, zeros(MIB));
	stream_close(cancelled.host->stream);
	stream_send(other.agent->stream, FRAME_DATA, SPAN("still here"));
	settle();

	assert_int_equal(cancelled.agent->lost, 1);
	assert_int_equal(buf_len(&cancelled.host->data), 0);
	assert_int_equal(cancelled.host->lost + other.host->lost + other.agent->lost, 0);
	expect_span(buf_span(&other.host->data), SPAN("still here"));
}

static void test_the_end_of_a_channel_loses_its_streams_and_no_others(void **state)
{
	AUTO_LINK struct link *ended = link_new(), *other = link_new();
	struct pair lost = open_pair(ended), kept = open_pair(other);

	stream_send(lost.agent->stream, FRAME_DATA, SPAN("last words"));
	channel_free(TAKE_PTR(ended->agent.channel));
	stream_send(lost.host->stream, FRAME_DATA, SPAN("too late"));
	stream_send(kept.agent->stream, FRAME_DATA, SPAN("mine"));
	settle();

	assert_int_equal(ended->host.failure.code, -EPIPE);
	assert_true(lost.host->lost == 1 && lost.agent->lost == 1);
	expect_span(buf_span(&lost.host->data), SPAN("last words"));
	assert_true(other->host.failure.code == 0 && kept.host->lost == 0);
	expect_span(buf_span(&kept.host->data), SPAN("mine"));
}

/* As when a restarted server takes over a byte stream that never closed. */
static void test_a_new_greeting_ends_the_old_streams(void **state)
{
	AUTO_LINK struct link *link = link_new();
	struct pair before = open_pair(link);

	settle();
	int fd = fcntl(link->host_fd, F_DUPFD_CLOEXEC, 0);
	channel_free(link->host.channel);
	settle();
	assert_int_equal(before.agent->lost, 0);

	link->host.channel = channel_new(fd, &host_ops, &link->host);
	struct pair after = open_pair(link);
	stream_finish(after.agent->stream, SPAN(""));
	RUN_UNTIL(after.host->done);
	assert_int_equal(before.agent->lost, 1);
	assert_int_equal(link->host.greetings, 2);
}

static void test_streams_are_capped_until_one_ends(void **state)
{
	AUTO_LINK struct link *link = link_new();

	for (int i = 0; i < CHANNEL_STREAMS_MAX; i++)
		assert_non_null(ask(link, SPAN(""), NULL)->stream);
	assert_null(stream_open(link->host.channel, FRAME_SPAWN, SPAN(""), NULL, &party_ops, NULL));
	stream_close(link->host.parties[0].stream);
	assert_non_null(ask(link, SPAN(""), NULL)->stream);
	RUN_UNTIL(link->agent.count == CHANNEL_STREAMS_MAX + 1);
}

static void test_descriptors_stay_with_their_frame(void **state)
{
	AUTO_LINK struct link *link = link_new();
	struct pair busy = open_pair(link);
	struct party *agent = &link->agent.parties[1];
	int ends[2];
	char byte;

	assert_int_equal(socket_pair(SOCK_STREAM, &ends[0], &ends[1]), 0);
	stream_send(busy.host->stream, FRAME_DATA, zeros(WINDOW));
	struct party *host = ask(link, SPAN(""), &(struct fds){ { ends[0], ends[1] }, 2 });
	RUN_UNTIL(agent->fds.count == 2);
	stream_send_fd(agent->stream, FRAME_STARTED, SPAN(""), fds_shift(&agent->fds));
	RUN_UNTIL(host->fds.count == 1);

	assert_int_equal(busy.agent->fds.count, 0);
	assert_int_equal(write(agent->fds.items[0], "x", 1), 1);
	assert_int_equal(read(host->fds.items[0], &byte, 1), 1);
}

static void test_a_request_is_capped(void **state)
{
	for (size_t excess = 0; excess <= 1; excess++) {
		AUTO_LINK struct link *link = link_new();
		AUTO_BUF struct buf fields = { 0 };

		field_add(&fields, FIELD_ARG, zeros(FRAME_REQUEST_MAX - 5 + excess));
		ask(link, buf_span(&fields), NULL);
		RUN_UNTIL(link->agent.count > 0 || link->agent.failure.code);
		assert_int_equal(link->agent.failure.code, excess ? -EMSGSIZE : 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_data_arrives_whole_in_order_and_before_the_end),
		FIXTURE_TEST(test_a_paused_stream_costs_one_window_and_blocks_no_other),
		FIXTURE_TEST(test_every_busy_stream_gets_its_turn),
		FIXTURE_TEST(test_a_cancel_ends_one_stream_and_drops_what_is_under_way),
		FIXTURE_TEST(test_the_end_of_a_channel_loses_its_streams_and_no_others),
		FIXTURE_TEST(test_a_new_greeting_ends_the_old_streams),
		FIXTURE_TEST(test_streams_are_capped_until_one_ends),
		FIXTURE_TEST(test_descriptors_stay_with_their_frame),
		FIXTURE_TEST(test_a_request_is_capped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
