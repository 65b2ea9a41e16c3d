/* The HTTP server, on a Unix socket, with a handler that needs no key and answers at once. */
#include "http/server.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/socket.h"
#include "http/relay.h"
#include "unit/support.h"

#define REQUEST(path) "GET " path " HTTP/1.1\r\nHost: h\r\n\r\n"

struct session {
	struct http_server *server;
	int fd;
	size_t handled;
	struct buf received;
	bool ended;
	void (*answer)(struct http_exchange *exchange); /* in place of the path */
};

static void echo_path(void *context, struct http_exchange *exchange)
{
	struct session *session = context;

	session->handled++;
	if (session->answer)
		session->answer(exchange);
	else
		http_respond(exchange, 200, NULL, http_request(exchange)->path);
}

static void session_init(struct session *session)
{
	AUTO_CLOSE int folder_fd = fd_open(AT_FDCWD, ".", O_PATH, 0);

	*session = (struct session){ 0 };
	session->server = http_server_new(socket_listen_at(folder_fd, "http"), echo_path, session);
	session->fd = socket_connect_at(folder_fd, "http");
	assert_true(session->fd >= 0);
}

static void session_done(struct session *session)
{
	http_server_free(session->server);
	fd_close(&session->fd);
	buf_done(&session->received);
}
#define AUTO_SESSION CLEANUP(session_done)

static void receive(struct session *session)
{
	ssize_t len;

	while ((len = fd_read_into(session->fd, &session->received, 4 * KIB)) > 0)
		;
	session->ended = len != -EAGAIN;
}

static const char *talk(struct session *session, struct span bytes)
{
	buf_done(&session->received);
	assert_int_equal(socket_send(session->fd, bytes, NULL, 0), bytes.len);
	settle();
	receive(session);
	return buf_string(&session->received);
}

static void test_pipelined_requests_are_answered_in_order(void **state)
{
	AUTO_SESSION struct session session;

	session_init(&session);
	assert_string_equal(talk(&session, SPAN(REQUEST("/a") REQUEST("/b"))),
	                    "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n/a"
	                    "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n/b");
	assert_false(session.ended);
}

static void test_a_body_that_nobody_read_is_not_a_request(void **state)
{
	AUTO_SESSION struct session session;

	session_init(&session);
	expect_words(
		talk(&session, SPAN("POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 28\r\n\r\n")),
		"/a");
	assert_string_equal(talk(&session, SPAN(REQUEST("/b"))), "");
	expect_words(talk(&session, SPAN(REQUEST("/c"))), "/c");
	assert_int_equal(session.handled, 2);
}

static void test_nothing_is_read_after_a_malformed_request(void **state)
{
	AUTO_SESSION struct session session;

	session_init(&session);
	const char *answer = talk(&session, SPAN("GET / HTTP/1.1\r\n\r\n" REQUEST("/b")));
	expect_words(answer, "HTTP/1.1 400 ");
	expect_words(answer, "no Host header");
	assert_true(session.ended);
	assert_int_equal(session.handled, 0);
}

static void test_a_client_cannot_send_far_ahead_of_its_answers(void **state)
{
	const size_t request_len = strlen(REQUEST("/"));
	AUTO_SESSION struct session session;
	AUTO_BUF struct buf burst = { 0 };
	size_t sent = 0;

	session_init(&session);
	add_repeated(&burst, REQUEST("/"), 4000);
	for (int turn = 0; turn < 300; turn++) {
		ssize_t len = socket_send(
			session.fd, span_after(buf_span(&burst), sent % request_len), NULL, 0);

		sent += (size_t)MAX(len, 0);
		turn_loop(0);
		receive(&session);
	}
	assert_true(session.handled >= 100);
	assert_in_range(sent - session.handled * request_len, 0, 2 * MIB);
}

static void answer_with_three_bytes(struct http_exchange *exchange)
{
	http_begin_sized(exchange, 200, NULL, 3);
	http_write(exchange, http_request(exchange)->path);
	http_end(exchange);
}

static void test_a_body_never_outruns_its_length_nor_hides_falling_short(void **state)
{
	AUTO_SESSION struct session session;

	session_init(&session);
	session.answer = answer_with_three_bytes;
	assert_string_equal(talk(&session, SPAN(REQUEST("/abcdef"))),
	                    "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n/ab");
	assert_string_equal(talk(&session, SPAN("HEAD /a HTTP/1.1\r\nHost: h\r\n\r\n")),
	                    "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n");
	assert_false(session.ended);
	assert_string_equal(talk(&session, SPAN(REQUEST("/a") REQUEST("/bc"))),
	                    "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n/a");
	assert_true(session.ended);
}

static void answer_with_a_guests_text(struct http_exchange *exchange)
{
	http_add_header(exchange, "A", "b\r\nC: d");
	http_add_file_name(exchange, "inline", SPAN("plain name.txt"));
	http_add_file_name(exchange, "attachment", SPAN("\"\r\n\\\xc3\xa9\xff"));
	http_begin_relayed(exchange, 204, SPAN("So\nE: f"), 0);
	http_end(exchange);
}

static void test_text_in_a_head_stays_in_its_line(void **state)
{
	AUTO_SESSION struct session session;

	session_init(&session);
	session.answer = answer_with_a_guests_text;
	assert_string_equal(talk(&session, SPAN(REQUEST("/"))),
	                    "HTTP/1.1 204 So E: f\r\nA: b  C: d\r\n"
	                    "Content-Disposition: inline; filename=\"plain name.txt\"\r\n"
	                    "Content-Disposition: attachment; filename=\"_______\"; "
	                    "filename*=UTF-8''%22%0D%0A%5C%C3%A9%EF%BF%BD\r\n\r\n");
}

#define ROOM 64

/* To a server that has room for that many. */
static int connect_one_more(struct span words)
{
	AUTO_CLOSE int folder_fd = fd_open(AT_FDCWD, ".", O_PATH, 0);
	AUTO_CLOSE int fd = socket_connect_at(folder_fd, "http");
	/* Out of the way of the server's, as another process's would be. */
	int far_fd = fcntl(fd, F_DUPFD_CLOEXEC, 200);
	struct rlimit before;

	socket_send(fd, words, NULL, 0);
	getrlimit(RLIMIT_NOFILE, &before);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ (rlim_t)2 * ROOM, before.rlim_max });
	turn_loop(0);
	setrlimit(RLIMIT_NOFILE, &before);
	turn_loop(0);
	return far_fd;
}

static void ignore_end(void *owner)
{
}

static void hold(struct http_exchange *exchange)
{
	static const struct http_exchange_ops ops = { .closed = ignore_end };

	http_bind(exchange, &ops, NULL);
}

static void test_a_full_server_closes_an_idle_connection_before_it_refuses_one(void **state)
{
	AUTO_SESSION struct session session;
	int others[ROOM];

	session_init(&session);
	talk(&session, SPAN(REQUEST("/")));
	session.answer = hold;
	ARRAY_EACH(other, others) {
		receive(&session);
		assert_false(session.ended);
		*other = connect_one_more(SPAN(REQUEST("/")));
	}
	receive(&session);
	assert_true(session.ended);

	fd_close(&session.fd);
	session.fd = connect_one_more(SPAN(""));
	expect_words(talk(&session, SPAN("")), "HTTP/1.1 503 ");
	ARRAY_EACH(other, others)
		fd_close(other);
}

static void answer_at_length(struct http_exchange *exchange)
{
	http_respond(exchange, 200, NULL, zeros(MIB));
}

static void test_clients_that_stall_cannot_fill_the_server(void **state)
{
	static const char *const stalls[] = { "", "GET / HT", "?\r\n\r\n", REQUEST("/unread") };
	AUTO_SESSION struct session session;
	int others[ROOM];

	session_init(&session);
	ARRAY_EACH(words, stalls) {
		session.answer = answer_at_length;
		fd_close(&session.fd);
		settle();
		ARRAY_EACH(other, others)
			*other = connect_one_more(span_of(*words));
		session.answer = NULL;
		session.fd = connect_one_more(SPAN(""));
		AUTO_CLOSE int next_fd = connect_one_more(SPAN(""));
		expect_words(talk(&session, SPAN(REQUEST("/"))), "HTTP/1.1 200 ");
		ARRAY_EACH(other, others)
			fd_close(other);
	}
}

static int guests_fd;

static bool withhold_nothing(void *owner, const struct http_header *header)
{
	return false;
}

static void relay_to_a_blocking_socket(struct http_exchange *exchange)
{
	const struct relay_plan plan = { SPAN("h"), .withholds = withhold_nothing,
		                         .ended = ignore_end };
	int fd;

	assert_int_equal(socket_pair(SOCK_STREAM, &fd, &guests_fd), 0);
	/* So that a failure is not a hang. */
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ 30 }, sizeof(struct timeval));
	http_pause_body(exchange, true);
	relay_start(exchange, fd, &plan);
}

static void test_a_guest_that_makes_its_socket_block_does_not_hold_up_the_loop(void **state)
{
	uint64_t since_ms = clock_monotonic_ms();
	AUTO_SESSION struct session session;

	session_init(&session);
	session.answer = relay_to_a_blocking_socket;
	talk(&session, SPAN("PUT / HTTP/1.1\r\nHost: h\r\nContent-Length: 99999999\r\n\r\n"));
	while (socket_send(session.fd, zeros(MIB), NULL, 0) > 0) {
		settle();
		assert_in_range(clock_monotonic_ms() - since_ms, 0, 29000);
	}
	fd_write_all(guests_fd, SPAN("HTTP/1.1 413 Too much\r\nContent-Length: 0\r\n\r\n"));
	expect_words(talk(&session, SPAN("")), "413 Too much");
	fd_close(&guests_fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_pipelined_requests_are_answered_in_order),
		FIXTURE_TEST(test_a_body_that_nobody_read_is_not_a_request),
		FIXTURE_TEST(test_nothing_is_read_after_a_malformed_request),
		FIXTURE_TEST(test_a_client_cannot_send_far_ahead_of_its_answers),
		FIXTURE_TEST(test_a_body_never_outruns_its_length_nor_hides_falling_short),
		FIXTURE_TEST(test_text_in_a_head_stays_in_its_line),
		FIXTURE_TEST(test_a_full_server_closes_an_idle_connection_before_it_refuses_one),
		FIXTURE_TEST(test_clients_that_stall_cannot_fill_the_server),
		FIXTURE_TEST(test_a_guest_that_makes_its_socket_block_does_not_hold_up_the_loop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
