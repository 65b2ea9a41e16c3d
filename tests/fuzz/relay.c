/*
 * Whatever a guest answers, its client gets one well-formed response, and then either the response
 * to its next request or, if the first was cut short, nothing.
 */
#include "http/relay.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/loop.h"
#include "base/socket.h"
#include "fuzz/target.h"

#define NEXT_RESPONSE "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\nnext"

static struct span guests_answer;

static bool withhold_nothing(void *owner, const struct http_header *header)
{
	return false;
}

static void ignore_end(void *owner)
{
}

static void handle(void *context, struct http_exchange *exchange)
{
	const struct relay_plan plan = { SPAN("h"), .withholds = withhold_nothing,
		                         .ended = ignore_end };
	int ours, guests;

	if (span_is(http_request(exchange)->path, "/next")) {
		http_respond(exchange, 200, NULL, SPAN("next"));
		return;
	}
	REQUIRE(socket_pair(SOCK_STREAM, &ours, &guests) == 0);
	REQUIRE(fd_write_all(guests, guests_answer) == 0 && shutdown(guests, SHUT_WR) == 0);
	*(int *)context = guests;
	http_pause_body(exchange, true);
	relay_start(exchange, ours, &plan);
}

static void on_tick(struct timer *timer)
{
}

static void converse(const char *method, struct buf *heard)
{
	/* Linux gives an address of its own to a Unix socket that is bound to none. */
	struct sockaddr_storage address = { AF_UNIX };
	struct sockaddr *generic = (struct sockaddr *)&address;
	socklen_t size = sizeof(address);
	int door = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
		       guests = -1;
	struct timer tick = { 0 };

	REQUIRE(bind(door, generic, sizeof(sa_family_t)) == 0 && listen(door, 1) == 0);
	REQUIRE(getsockname(door, generic, &size) == 0 && connect(fd, generic, size) == 0);
	dprintf(fd,
	        "%s / HTTP/1.1\r\nHost: h\r\n\r\n"
	        "GET /next HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n",
	        method);

	struct http_server *server = http_server_new(door, handle, &guests);
	for (int turn = 0; fd_read_into(fd, heard, 64 * KIB) != 0; turn++) {
		REQUIRE(turn < 1000);
		timer_start(&tick, 0, on_tick);
		loop_run_once();
	}
	timer_stop(&tick);
	http_server_free(server);
}

static void check(const char *method)
{
	AUTO_BUF struct buf heard = { 0 }, room = { 0 };
	static struct http_parser parser;
	struct span piece;
	struct error err;

	converse(method, &heard);
	http_parser_init_for(&parser, HTTP_READING_REPLIES);
	parser.answers_head = strcmp(method, "HEAD") == 0;

	struct span in = buf_span(&heard);
	int r = http_parse_head(&parser, &in, &err);
	/* What we add may take a head past our own parser's limits. */
	REQUIRE(r == 0 || r == -E2BIG || strstr(err.text, "more than 100 headers"));
	if (r == 0) {
		REQUIRE(parser.request.status >= 200 && parser.request.framing != HTTP_UNTIL_CLOSE);
		r = http_take_body(&parser, &in, &room, &piece, &err);
		REQUIRE(r == 0 ? span_is(in, NEXT_RESPONSE) : r == -EAGAIN);
	}
	http_parser_done(&parser);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static bool has_loop;

	REQUIRE(TAKE(has_loop, true) || loop_init() == 0);
	guests_answer = (struct span){ (const char *)data, MIN(size, 64 * KIB) };
	check("GET");
	check("HEAD");
	return 0;
}
