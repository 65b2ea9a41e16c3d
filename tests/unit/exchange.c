/* What the gateway lets through to a host that has a secret, and back, with the bytes cut
 * everywhere. */
#include <zlib.h>

#include "fuzz/passage.h"
#include "http/request.h"
#include "unit/support.h"

#define HEAD(line, headers) line " HTTP/1.1\r\nHost: a.test\r\n" headers "\r\n"
#define GET(headers) HEAD("GET /open/a", headers)
#define POST(headers) HEAD("POST /upload", headers)
#define SENT(line, headers) HEAD(line, headers "Accept-Encoding: identity\r\n")
#define GOT(headers) SENT("GET /open/a", headers)
#define FORBIDDEN HEAD("DELETE /closed", "")
#define NO_CONTENT "HTTP/1.1 204 No Content\r\n\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define WEBSOCKET "Upgrade: websocket\r\nConnection: Upgrade\r\n"
#define SWITCHING "HTTP/1.1 101 Switching\r\n" WEBSOCKET "\r\n"

static bool has(const struct buf *text, const char *part)
{
	return span_find(buf_span(text), span_of(part)) != SIZE_MAX;
}

struct request_case {
	const char *from_guest, *to_host;
	const char *cause; /* NULL if nothing is refused */
	const char *from_host, *header_rules;
	bool is_plain;
};

static void check_request(const struct request_case *row)
{
	for (size_t cut = 1; cut <= strlen(row->from_guest); cut++) {
		AUTO_PASSAGE struct passage passage = { span_of(row->from_guest),
			                                span_of(row->from_host), row->is_plain,
			                                row->header_rules };

		passage_run(&passage, cut, SIZE_MAX);
		expect_span(buf_span(&passage.to_host), span_of(row->to_host));
		expect(passage.refused == (row->cause != NULL), row->from_guest);
		expect(!has(&passage.to_guest, "canary"), row->from_guest);
		if (row->cause && *row->cause)
			expect_words(buf_string(&passage.to_guest), row->cause);
	}
}

static void test_a_value_goes_only_where_credentials_go(void **state)
{
	static const struct request_case cases[] = {
		{ GET("Authorization: Bearer " TOKEN_PLACEHOLDER "\r\n"),
		  GOT("Authorization: Bearer " TOKEN "\r\n") },
		{ GET("x-api-key: " TOKEN_PLACEHOLDER "\r\n"), GOT("x-api-key: " TOKEN "\r\n") },
		/* The user is "git", and the password the placeholder. */
		{ GET("Authorization: Basic Z2l0OnBsYWNlaG9sZGVyLXRva2Vu\r\n"),
		  GOT("Authorization: Basic Z2l0OmszeS8ifn5+Pz8/Pj4+K2NhbmFyeQ==\r\n") },
		{ HEAD("GET /open/%7e?a=%2f&sig=" QUERY_KEY_PLACEHOLDER ";b", ""),
		  SENT("GET /open/%7e?a=%2f&sig=query%26canary;b", "") },
		{ HEAD("GET /open/a?q=" QUERY_KEY_PLACEHOLDER, ""),
		  SENT("GET /open/a?q=" QUERY_KEY_PLACEHOLDER, "") },
		{ HEAD("GET /open/a?token=" TOKEN_PLACEHOLDER, ""),
		  SENT("GET /open/a?token=" TOKEN_PLACEHOLDER, "") },
		{ GET("X-Api-Key: " QUERY_KEY_PLACEHOLDER "\r\n"),
		  GOT("X-Api-Key: " QUERY_KEY_PLACEHOLDER "\r\n") },
		{ GET("User-Agent: " TOKEN_PLACEHOLDER "\r\n"),
		  GOT("User-Agent: " TOKEN_PLACEHOLDER "\r\n") },
		{ GET("X-Amz-Meta-Key: " TOKEN_PLACEHOLDER "\r\n"),
		  GOT("X-Amz-Meta-Key: " TOKEN_PLACEHOLDER "\r\n") },
		{ POST("Content-Length: 17\r\n") TOKEN_PLACEHOLDER,
		  SENT("POST /upload", "Content-Length: 17\r\n") TOKEN_PLACEHOLDER },
		{ GET("Authorization: " TOKEN_PLACEHOLDER "\r\n"),
		  GOT("Authorization: " TOKEN_PLACEHOLDER "\r\n"), .is_plain = true },
		{ HEAD("TRACE /upload", "Authorization: " TOKEN_PLACEHOLDER "\r\n"), "", "TRACE" },
	};

	ARRAY_EACH(row, cases)
		check_request(row);
}

static void test_any_other_credential_is_refused(void **state)
{
	static const char *const requests[] = {
		GET("Authorization: Bearer theirs\r\n"),
		GET("Authorization: Bearer " OTHER_TOKEN_PLACEHOLDER "\r\n"),
		GET("Authorization: Bearer theirs-0123456789 " TOKEN_PLACEHOLDER "\r\n"),
		GET("Authorization: " TOKEN_PLACEHOLDER "\r\nAuthorization: theirs\r\n"),
		GET("Authorization: Basic YTpi\r\n"),
		GET("Authorization: Basic " TOKEN_PLACEHOLDER "\r\n"),
		GET("X_API_KEY: theirs\r\n"),
		GET("Cookie: id=theirs\r\n"),
		HEAD("GET /open/a?b;access%5Ftoken=theirs", ""),
		HEAD("GET /open/a?sig=theirs", ""),
	};

	ARRAY_EACH(request, requests)
		check_request(
			&(struct request_case){ *request, "", "not this sandbox's placeholder" });
}

static void test_a_request_with_two_readings_goes_nowhere(void **state)
{
	static const char *const requests[] = {
		POST("Content-Length: 5\r\n" CHUNKED) "0\r\n\r\n",
		POST("Content-Length: 0\r\nContent-Length: 0\r\n"),
		POST("Content-Length: +1\r\n") "a",
		POST("Content-Length : 1\r\n") "a",
		POST("Transfer-Encoding : chunked\r\n") "0\r\n\r\n",
		POST("Transfer-Encoding: gzip, chunked\r\n") "0\r\n\r\n",
		POST("A: b\r\n " CHUNKED),
		POST("A: b\n" CHUNKED),
		GET("Host: b.test\r\n"),
		HEAD("GET http://b.test/open/a", ""),
		HEAD("CONNECT b.test:443", ""),
	};

	ARRAY_EACH(request, requests)
		check_request(&(struct request_case){ *request, "", "malformed" });
}

static void test_each_request_on_a_connection_is_judged(void **state)
{
	static const struct request_case cases[] = {
		{ GET("") GET(""), GOT("") GOT(""), NULL, NO_CONTENT NO_CONTENT },
		{ GET("") FORBIDDEN, GOT(""), "allows DELETE /closed", NO_CONTENT },
		{ GET("") "GET /open/a HTTP/1.1\r\nHost: b.test\r\n\r\n", GOT(""), "another server",
		  NO_CONTENT },
		{ "GET /open/a HTTP/1.1\r\nHost: a.test:444\r\n\r\n", "", "another server" },
		{ GET("X-HTTP-Method-Override: DELETE\r\n"), "", "no rule" },
		{ GET("Connection: Upgrade\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n") FORBIDDEN,
		  GOT(""), NULL, SWITCHING },
	};

	ARRAY_EACH(row, cases)
		check_request(row);
}

static void test_a_tunnel_begins_only_with_the_host_s_consent(void **state)
{
	static const struct request_case cases[] = {
		{ HEAD("GET /upload", WEBSOCKET) "frame", SENT("GET /upload", WEBSOCKET) },
		{ HEAD("GET /upload", WEBSOCKET) "frame", SENT("GET /upload", WEBSOCKET) "frame",
		  NULL, SWITCHING },
		{ HEAD("GET /upload", WEBSOCKET) FORBIDDEN, SENT("GET /upload", WEBSOCKET),
		  "no rule", NO_CONTENT },
	};

	ARRAY_EACH(row, cases)
		check_request(row);
}

static void test_chunks_are_written_anew_without_trailers(void **state)
{
	check_request(&(struct request_case){
		POST(CHUNKED) "01;a=b\r\nx\r\n0\r\nAuthorization: theirs\r\n\r\n",
		SENT("POST /upload", CHUNKED) "1\r\nx\r\n0\r\n\r\n" });
}

#define RULE(name, value) "[{\"host\": \"a.test\", \"headers\": {\"" name "\": \"" value "\"}}]"

static void test_a_client_s_header_rule_stays_under_the_ceiling(void **state)
{
	static const char *const refused[] = { RULE("Authorization", "theirs"),
		                               RULE("Cookie", "id=theirs"),
		                               RULE("X-HTTP-Method-Override", "DELETE"),
		                               RULE("host", "b.test"),
		                               RULE("Content-Length", "5"),
		                               RULE("Transfer-Encoding", "chunked"),
		                               RULE("Accept-Encoding", "br"),
		                               RULE("A", "b\\r\\nHost: b.test"),
		                               RULE("A", "b\\nc"),
		                               RULE("A: b\\r\\nC", "d"),
		                               RULE("", "b") };

	check_request(&(struct request_case){
		GET("A: mine\r\n"), HEAD("GET /open/a", "Accept-Encoding: identity\r\nA: b\r\n"),
		.header_rules = RULE("A", "b") });
	check_request(&(struct request_case){ GET(""), GOT(""), .header_rules = RULE("A", "b"),
	                                      .is_plain = true });
	ARRAY_EACH(rules, refused)
		check_request(&(struct request_case){ GET(""), "", "", .header_rules = *rules });
}

/* The body that a guest reads from a response that arrives in those packets. */
static struct buf body_through(struct span response, size_t first, size_t later)
{
	AUTO_PASSAGE struct passage passage = { SPAN(GET("")), response };
	CLEANUP(http_parser_done) struct http_parser parser;
	struct buf body = { 0 };
	struct error err = { 0 };

	passage_run(&passage, first, later);
	struct span in = buf_span(&passage.to_guest);
	http_parser_init_for(&parser, HTTP_READING_REPLIES);
	expect(http_parse_head(&parser, &in, &err) == 0 &&
	               http_parse_body(&parser, &in, &body, &err) == 0,
	       err.text);
	assert_int_equal(in.len, 0);
	return body;
}

static struct buf response_of(const char *headers, struct span body, bool in_chunks)
{
	struct buf out = { 0 };

	buf_format(&out, "HTTP/1.1 200 OK\r\n%s", headers);
	if (!in_chunks) {
		buf_format(&out, "Content-Length: %zu\r\n\r\n", body.len);
		buf_add(&out, body);
		return out;
	}
	buf_add(&out, SPAN(CHUNKED "\r\n"));
	for (; body.len > 0; body = span_after(body, 5)) {
		buf_format(&out, "%zx\r\n", MIN(body.len, 5));
		buf_add(&out, span_head(body, 5));
		buf_add(&out, SPAN("\r\n"));
	}
	buf_add(&out, SPAN("0\r\n\r\n"));
	return out;
}

static void check_body(const char *headers, struct span sent, const char *seen)
{
	for (int in_chunks = 0; in_chunks < 2; in_chunks++) {
		AUTO_BUF struct buf response = response_of(headers, sent, in_chunks);
		AUTO_BUF struct buf by_bytes = body_through(buf_span(&response), 1, 1);

		expect_span(buf_span(&by_bytes), span_of(seen));
		for (size_t cut = 1; cut <= buf_len(&response); cut++) {
			AUTO_BUF struct buf body = body_through(buf_span(&response), cut, SIZE_MAX);

			expect_span(buf_span(&body), span_of(seen));
		}
	}
}

static void test_an_echo_is_redacted_in_each_form(void **state)
{
	static const struct {
		const char *sent, *seen;
	} cases[] = {
		{ "a " TOKEN " b", "a ********************* b" },
		{ "qquery&" QUERY_KEY QUERY_KEY, "qquery&************************" },
		{ "only query&canar", "only query&canar" },
		{ "=query%26canary&", "=**************&" },
		{ "\"k3y/\\\"~~~?\?\?>>>+canary\"", "\"**********************\"" },
		{ "\"k3y\\/\\\"~~~?\?\?>>>+canary\"", "\"***********************\"" },
		/* Base64 at each offset, and in both alphabets. */
		{ "azN5LyJ+fn4/Pz8+Pj4rY2FuYXJ5eg==", "****************************eg==" },
		{ "YWszeS8ifn5+Pz8/Pj4+K2NhbmFyeXo=", "YW***************************Xo=" },
		{ "YWJrM3kvIn5-fj8_Pz4-PitjYW5hcnl6", "YWJ***************************l6" },
	};

	ARRAY_EACH(row, cases)
		check_body("", span_of(row->sent), row->seen);
}

static void test_a_compressed_echo_is_unpacked_or_withheld(void **state)
{
	struct span plain = SPAN("a " QUERY_KEY " b");
	Bytef packed[64];
	uLongf len = sizeof(packed);

	assert_int_equal(compress(packed, &len, (const Bytef *)plain.data, plain.len), Z_OK);
	check_body("Content-Encoding: deflate\r\n", (struct span){ (char *)packed, len },
	           "a ************ b");

	AUTO_BUF struct buf response = response_of("Content-Encoding: br\r\n", plain, false);
	AUTO_BUF struct buf body = body_through(buf_span(&response), 1, 1);
	expect_words(buf_string(&body), "cannot be checked");
}

static void test_a_response_s_head_is_redacted_and_sets_no_cookie(void **state)
{
	AUTO_PASSAGE struct passage passage = {
		SPAN(GET("")),
		SPAN("HTTP/1.1 302 " QUERY_KEY "\r\nLocation: /?sig=query%26canary\r\nSet-Cookie: "
		     "a=b\r\nContent-Length: 0\r\n\r\n"),
	};

	passage_run(&passage, 1, 1);
	expect_span(buf_span(&passage.to_guest),
	            SPAN("HTTP/1.1 302 ************\r\nLocation: "
	                 "/?sig=**************\r\nContent-Length: 0\r\n\r\n"));
}

/* How many bytes the guest has been given when a stream stops after this text. */
static size_t delivered_of(const char *text)
{
	AUTO_FREE char *response =
		xformat("HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n%s", text);
	AUTO_PASSAGE struct passage passage = { SPAN(GET("")), span_of(response) };

	passage_run(&passage, SIZE_MAX, SIZE_MAX);
	return buf_len(&passage.to_guest);
}

static void test_an_event_is_not_delayed(void **state)
{
	assert_int_equal(delivered_of("data: query\n\n") - delivered_of(""),
	                 strlen("data: query\n\n"));
}

static void test_what_is_held_back_says_nothing_about_a_secret(void **state)
{
	assert_int_equal(delivered_of("\nquer"), delivered_of("\nquea"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_value_goes_only_where_credentials_go),
		cmocka_unit_test(test_any_other_credential_is_refused),
		cmocka_unit_test(test_a_request_with_two_readings_goes_nowhere),
		cmocka_unit_test(test_each_request_on_a_connection_is_judged),
		cmocka_unit_test(test_a_tunnel_begins_only_with_the_host_s_consent),
		cmocka_unit_test(test_chunks_are_written_anew_without_trailers),
		cmocka_unit_test(test_a_client_s_header_rule_stays_under_the_ceiling),
		cmocka_unit_test(test_an_echo_is_redacted_in_each_form),
		cmocka_unit_test(test_a_compressed_echo_is_unpacked_or_withheld),
		cmocka_unit_test(test_a_response_s_head_is_redacted_and_sets_no_cookie),
		cmocka_unit_test(test_an_event_is_not_delayed),
		cmocka_unit_test(test_what_is_held_back_says_nothing_about_a_secret),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
