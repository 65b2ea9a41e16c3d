/* The HTTP server, on a Unix socket, with a handler that needs no key and answers at once. */
#include "http/server.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/socket.h"
#include "unit/support.h"

#define REQUEST(path) "GET " path " HTTP/1.1\r\nHost: h\r\n\r\n"

struct session {
	struct http_server *server;
	int fd;
	size_t handled;
	struct buf received;
	bool ended;
};

static void echo_path(void *context, struct http_exchange *exchange)
{
	((struct session *)context)->handled++;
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

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_pipelined_requests_are_answered_in_order),
		FIXTURE_TEST(test_a_body_that_nobody_read_is_not_a_request),
		FIXTURE_TEST(test_nothing_is_read_after_a_malformed_request),
		FIXTURE_TEST(test_a_client_cannot_send_far_ahead_of_its_answers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
