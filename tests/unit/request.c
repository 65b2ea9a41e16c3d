#include "http/request.h"

#include "unit/support.h"

#define GET "GET / HTTP/1.1\r\nHost: h\r\n"
#define POST "POST / HTTP/1.1\r\nHost: h\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

/* Each request that is read adds "METHOD path?query [body]" to the transcript. */
struct reader {
	struct http_parser parser;
	bool in_body;
	struct buf pending, transcript;
	struct error err;
};

static int feed(struct reader *reader, struct span packet)
{
	const struct http_request *request = &reader->parser.request;
	int r;

	buf_add(&reader->pending, packet);
	struct span in = buf_span(&reader->pending);
	while ((r = reader->in_body ? http_parse_body(&reader->parser, &in, &reader->transcript,
	                                              &reader->err)
	                            : http_parse_head(&reader->parser, &in, &reader->err)) == 0) {
		if (reader->in_body)
			buf_add_u8(&reader->transcript, ']');
		else
			buf_format(&reader->transcript, "%s %.*s?%.*s [", request->method,
			           SPAN_SHOWN(request->path), SPAN_SHOWN(request->query));
		reader->in_body = !reader->in_body;
	}
	buf_consume(&reader->pending, buf_len(&reader->pending) - in.len);
	return r;
}

static void reader_done(struct reader *reader)
{
	http_parser_done(&reader->parser);
	buf_done(&reader->pending);
	buf_done(&reader->transcript);
}
#define AUTO_READER CLEANUP(reader_done)

static int read_split(struct reader *reader, struct span wire, size_t at)
{
	http_parser_init(&reader->parser);
	int r = feed(reader, span_head(wire, at));
	return r == -EAGAIN ? feed(reader, span_after(wire, at)) : r;
}

static void test_requests_read_the_same_wherever_they_are_split(void **state)
{
	static const char *const cases[][2] = {
		{ GET "\r\n", "GET /? []" },
		{ "\r\nDELETE /a%2Fb?x=1?y HTTP/1.1\r\nhost:h\r\n\r\n", "DELETE /a%2Fb?x=1?y []" },
		{ POST "Content-Length: 3\r\n\r\nabc" GET "\r\n", "POST /? [abc]GET /? []" },
		{ POST "Content-Length: 4\r\n\r\nabc", "POST /? [abc" },
		{ POST "Content-Length: 27\r\n\r\n" GET "\r\n", "POST /? [" GET "\r\n]" },
		{ CHUNKED "1\r\na\r\nA;x=y\r\n0123456789\r\n0\r\n\r\n" GET "\r\n",
		  "POST /? [a0123456789]GET /? []" },
		{ CHUNKED "0\r\nTrailer: 1\r\n\r\n" GET "\r\n", "POST /? []GET /? []" },
		{ POST "Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 1\r\n\r\nx" GET
		       "\r\n",
		  "POST /? [x]GET /? []" },
	};

	ARRAY_EACH(row, cases) {
		struct span wire = span_of((*row)[0]);

		for (size_t at = 0; at <= wire.len; at++) {
			AUTO_READER struct reader reader = { 0 };

			expect(read_split(&reader, wire, at) == -EAGAIN, wire.data);
			assert_string_equal(buf_string(&reader.transcript), (*row)[1]);
		}
	}
}

static void test_what_could_be_read_in_two_ways_is_refused(void **state)
{
	const struct {
		struct span wire;
		const char *cause;
	} cases[] = {
		{ SPAN("GET / HTTP/1.1\nHost: h\r\n\r\n"), "CR LF" },
		{ SPAN(GET "A: b\rC: d\r\n\r\n"), "CR LF" },
		{ SPAN(GET "\n"), "CR LF" },
		{ SPAN(GET "A: b\r\n c\r\n\r\n"), "folded" },
		{ SPAN(GET "A: b\r\n\tc\r\n\r\n"), "folded" },
		{ SPAN(GET "A: b\0c\r\n\r\n"), "NUL" },
		{ SPAN(GET ": b\r\n\r\n"), "malformed HTTP request" },
		{ SPAN(POST "Content-Length : 1\r\n\r\nx"), "malformed HTTP request" },
		{ SPAN(POST "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n"),
		  "malformed HTTP request" },
		{ SPAN(POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx"),
		  "malformed HTTP request" },
		{ SPAN(POST "Content-Length: 1, 1\r\n\r\nx"), "malformed HTTP request" },
		{ SPAN(POST "Content-Length: +1\r\n\r\nx"), "malformed HTTP request" },
		{ SPAN(POST "Content-Length:\r\n\r\n"), "malformed HTTP request" },
		{ SPAN(POST "Content-Length: 18446744073709551616\r\n\r\n"),
		  "malformed HTTP request" },
		{ SPAN(POST "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
		  "malformed HTTP request" },
		{ SPAN(POST "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"),
		  "malformed HTTP request" },
		{ SPAN(POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
		  "other than chunked" },
		{ SPAN(POST "Transfer-Encoding:\r\n\r\n"), "malformed HTTP request" },
		{ SPAN("GET / HTTP/1.1\r\n\r\n"), "Host" },
		{ SPAN(GET "Host: other\r\n\r\n"), "Host" },
		{ SPAN("GET / HTTP/1.0\r\nHost: h\r\n\r\n"), "HTTP/1.1" },
		{ SPAN("GET http://other/ HTTP/1.1\r\nHost: h\r\n\r\n"), "not a path" },
		{ SPAN("CONNECT other:443 HTTP/1.1\r\nHost: h\r\n\r\n"), "not a path" },
		{ SPAN("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), "malformed HTTP request" },
		{ SPAN(CHUNKED "1\na\r\n0\r\n\r\n"), "malformed HTTP body" },
		{ SPAN(CHUNKED "1\r\na\n0\r\n\r\n"), "malformed HTTP body" },
		{ SPAN(CHUNKED "1;x\na\r\n0\r\n\r\n"), "malformed HTTP body" },
		{ SPAN(CHUNKED "1\r\nabc0\r\n\r\n"), "malformed HTTP body" },
		{ SPAN(CHUNKED "0x1\r\na\r\n0\r\n\r\n"), "malformed HTTP body" },
		{ SPAN(CHUNKED "10000000000000001\r\na\r\n0\r\n\r\n"), "malformed HTTP body" },
	};

	ARRAY_EACH(row, cases) {
		for (size_t at = 0; at <= row->wire.len; at++) {
			AUTO_READER struct reader reader = { 0 };

			expect(read_split(&reader, row->wire, at) == -EBADMSG, row->wire.data);
			expect_words(reader.err.text, row->cause);
			expect(!span_has(buf_span(&reader.transcript), ']'), row->wire.data);
		}
	}
}

static void test_sizes_are_capped(void **state)
{
	static const struct {
		const char *start, *repeated;
		size_t most;
		const char *end, *cause;
	} cases[] = {
		{ GET "A: ", "a", HTTP_HEAD_MAX - sizeof(GET "A: \r\n\r\n") + 1, "\r\n\r\n",
		  "larger than 32K" },
		{ GET, "A: b\r\n", HTTP_HEADERS_MAX - 1, "\r\n", "more than 100 headers" },
		{ CHUNKED, "0", 16 * KIB, "", "endless chunk framing" },
	};

	ARRAY_EACH(row, cases) {
		for (size_t excess = 0; excess <= 1; excess++) {
			AUTO_READER struct reader reader = { 0 };
			AUTO_BUF struct buf wire = { 0 };

			buf_add(&wire, span_of(row->start));
			add_repeated(&wire, row->repeated, row->most + excess);
			buf_add(&wire, span_of(row->end));
			int r = read_split(&reader, buf_span(&wire), 100);
			expect((r == -EAGAIN) == !excess, row->cause);
			expect_words(excess ? reader.err.text : buf_string(&reader.transcript),
			             excess ? row->cause : "/? [");
		}
	}
}

static void test_headers_come_from_the_head_alone(void **state)
{
	AUTO_READER struct reader reader = { 0 };
	const struct http_request *request = &reader.parser.request;

	read_split(&reader,
	           SPAN(POST "content-TYPE: \t text/plain ; charset=utf-8 \r\nEmpty:\r\n"
	                     "Transfer-Encoding: chunked\r\n\r\n0\r\nX-API-Key: late\r\n\r\n"),
	           0);
	assert_string_equal(buf_string(&reader.transcript), "POST /? []");
	expect_span(http_header(request, "Content-Type"), SPAN("text/plain ; charset=utf-8"));
	expect_span(http_media_type(request), SPAN("text/plain"));
	expect_span(http_header(request, "Transfer-Encoding"), SPAN("chunked"));
	assert_non_null(http_header(request, "Empty").data);
	assert_null(http_header(request, "X-API-Key").data);
	assert_true(request->keep_alive);
}

static void test_a_parameter_is_found_by_its_whole_name(void **state)
{
	static const char *const cases[][2] = {
		{ "form-data; name=file", "file" },
		{ "form-data; filename=\"x\"; NAME=\"a;b=c\"", "a;b=c" },
		{ "form-data; name=\"\"", "" },
		{ "form-data; name=\"a\\\"b\"", "a\\\"b" },
		{ "form-data; filename=\"x\"", NULL },
		{ "form-data; filename=\"; name=x\"", NULL },
		{ "form-data; name=\"unended", NULL },
		{ "name=file", NULL },
	};

	ARRAY_EACH(row, cases) {
		struct span value = http_parameter(span_of((*row)[0]), "name");

		expect((value.data != NULL) == ((*row)[1] != NULL), (*row)[0]);
		expect_span(value, span_of((*row)[1]));
	}
}

static void test_a_query_parameter_is_decoded_or_refused(void **state)
{
	static const struct {
		const char *query;
		bool valid;
		const char *value;
	} cases[] = {
		{ "a=1&&path=%2Fa+b=c&z", true, "/a b=c" },
		{ "path", true, "" },
		{ "xpath=1&a=path=2", true, NULL },
		{ "path=a%00b", false },
		{ "path=%2", false },
	};

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *value = NULL;

		expect(http_query(span_of(row->query), "path", &value) == row->valid, row->query);
		assert_string_equal(value ?: "absent", row->value ?: "absent");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_requests_read_the_same_wherever_they_are_split),
		cmocka_unit_test(test_what_could_be_read_in_two_ways_is_refused),
		cmocka_unit_test(test_sizes_are_capped),
		cmocka_unit_test(test_headers_come_from_the_head_alone),
		cmocka_unit_test(test_a_parameter_is_found_by_its_whole_name),
		cmocka_unit_test(test_a_query_parameter_is_decoded_or_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
