#include "api/e2b/connect.h"

#include "unit/support.h"

static void test_a_body_is_exactly_one_plain_frame(void **state)
{
	const struct {
		struct span body;
		const char *cause;
	} cases[] = {
		{ SPAN("\0\0\0\0\2{}"), NULL },
		{ SPAN(""), "exactly one" },
		{ SPAN("{}"), "exactly one" },
		{ SPAN("\0\0\0\0\3{}"), "exactly one" },
		{ SPAN("\0\0\0\0\1{}"), "exactly one" },
		{ SPAN("\0\xff\xff\xff\xff{}"), "exactly one" },
		{ SPAN("\0\0\0\0\2{}\0\0\0\0\2{}"), "exactly one" },
		{ SPAN("\1\0\0\0\2{}"), "compressed" },
	};
	struct span message;
	struct error err;

	ARRAY_EACH(row, cases) {
		assert_int_equal(connect_unwrap(row->body, &message, &err),
		                 row->cause ? -EBADMSG : 0);
		if (row->cause)
			expect_words(err.text, row->cause);
		else
			expect_span(message, SPAN("{}"));
	}
}

static void test_messages_are_taken_whole_or_not_at_all(void **state)
{
	const struct {
		struct span in;
		int result;
		size_t left;
	} cases[] = {
		{ SPAN("\0\0\0\0\2{}"), 0, 0 },    { SPAN("\0\0\0\0\2{}\0\0"), 0, 2 },
		{ SPAN("\0\0\0\0"), -EAGAIN, 4 },  { SPAN("\0\0\0\0\2{"), -EAGAIN, 6 },
		{ SPAN("\0\0\0\0\3"), -E2BIG, 5 }, { SPAN("\2\0\0\0\2{}"), -EBADMSG, 7 },
	};

	ARRAY_EACH(row, cases) {
		struct span in = row->in, message;
		struct error err;

		assert_int_equal(connect_take(&in, 2, &message, &err), row->result);
		assert_int_equal(in.len, row->left);
		if (row->result == 0)
			expect_span(message, SPAN("{}"));
	}
}

static void test_a_stream_is_messages_and_an_end(void **state)
{
	AUTO_BUF struct buf good = { 0 }, failed = { 0 };

	connect_add_message(&good, SPAN("[1]"));
	connect_add_end(&good, NULL);
	expect_span(buf_span(&good), SPAN("\0\0\0\0\3[1]\2\0\0\0\2{}"));

	connect_add_end(&failed, connect_error(404, "\"\xff"));
	expect_span(buf_span(&failed), SPAN("\2\0\0\0\x30{\"error\":{\"code\":\"not_found\","
	                                    "\"message\":\"\\\"\xef\xbf\xbd\"}}"));
}

static void test_statuses_become_the_codes_that_clients_know(void **state)
{
	static const struct {
		int status;
		const char *code;
	} cases[] = {
		{ 400, "invalid_argument" },   { 401, "unauthenticated" },
		{ 429, "resource_exhausted" }, { 502, "unavailable" },
		{ 504, "deadline_exceeded" },  { 418, "internal" },
	};

	ARRAY_EACH(row, cases) {
		AUTO_JSON json_t *error = connect_error(row->status, "");

		assert_string_equal(json_string_value(json_object_get(error, "code")), row->code);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_body_is_exactly_one_plain_frame),
		cmocka_unit_test(test_messages_are_taken_whole_or_not_at_all),
		cmocka_unit_test(test_a_stream_is_messages_and_an_end),
		cmocka_unit_test(test_statuses_become_the_codes_that_clients_know),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
