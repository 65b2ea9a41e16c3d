/* A SOCKS5 proxy's reply to CONNECT. */
#include "gateway/socks.h"

#include "unit/support.h"

static void test_a_reply_is_taken_whole_and_no_further(void **state)
{
	const struct span replies[] = {
		SPAN("\5\0\0\1abcdppX"),
		SPAN("\5\0\0\3\0ppX"),
		SPAN("\5\0\0\3\4nameppX"),
		SPAN("\5\0\0\4abcdefghijklmnopppX"),
	};
	struct error err;

	ARRAY_EACH(reply, replies) {
		struct span in = *reply;

		for (size_t len = 0; len < reply->len - 1; len++) {
			struct span part = span_head(*reply, len);

			assert_int_equal(socks_take_reply(&part, &err), -EAGAIN);
			assert_int_equal(part.len, len);
		}
		assert_int_equal(socks_take_reply(&in, &err), 0);
		expect_span(in, SPAN("X"));
	}
}

static void test_a_failure_is_put_in_words(void **state)
{
	const struct {
		struct span reply;
		const char *words;
	} cases[] = {
		{ SPAN("\5\2"), "rules do not allow" },
		{ SPAN("\5\10"), "kind of address" },
		{ SPAN("\5\11"), "it failed" },
		{ SPAN("\5\377"), "it failed" },
		{ SPAN("\4\0\0\1abcdpp"), "does not speak SOCKS5" },
		{ SPAN("\5\0\0\2abcdpp"), "does not speak SOCKS5" },
		{ SPAN("HTTP/1.1 400"), "does not speak SOCKS5" },
	};

	ARRAY_EACH(row, cases) {
		struct span in = row->reply;
		struct error err = { 0 };

		expect(socks_take_reply(&in, &err) < 0, row->words);
		expect_words(err.text, row->words);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_reply_is_taken_whole_and_no_further),
		cmocka_unit_test(test_a_failure_is_put_in_words),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
