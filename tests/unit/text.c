#include "base/text.h"

#include "unit/support.h"

#define REPLACED "\xef\xbf\xbd"

struct conversion {
	struct span in, out; /* with no `out`, the input is refused */
};

static void test_bad_utf8_is_replaced(void **state)
{
	const struct conversion cases[] = {
		{ SPAN("a\0z"), SPAN("a\0z") },
		{ SPAN("\xc2\x80"), SPAN("\xc2\x80") },
		{ SPAN("\xc0\xaf"), SPAN(REPLACED REPLACED) }, /* overlong */
		{ SPAN("\xe0\xa0\x80"), SPAN("\xe0\xa0\x80") },
		{ SPAN("\xe0\x9f\xbf"), SPAN(REPLACED REPLACED REPLACED) },
		{ SPAN("\xed\x9f\xbf"), SPAN("\xed\x9f\xbf") },
		{ SPAN("\xed\xa0\x80"), SPAN(REPLACED REPLACED REPLACED) }, /* a surrogate */
		{ SPAN("\xf4\x8f\xbf\xbf"), SPAN("\xf4\x8f\xbf\xbf") },
		{ SPAN("\xf4\x90\x80\x80"), SPAN(REPLACED REPLACED REPLACED REPLACED) },
		{ SPAN("x\xe2\x82"), SPAN("x" REPLACED REPLACED) },
		{ SPAN("\xe2(\xff)"), SPAN(REPLACED "(" REPLACED ")") },
	};

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf out = { 0 };

		text_add_utf8(&out, row->in);
		expect_span(buf_span(&out), row->out);
	}
}

static void test_a_character_cut_anywhere_is_held_back(void **state)
{
	static const size_t tails[] = { 0, 0, 1, 0, 1, 2, 0, 1, 2, 3, 0, 0, 0 };
	struct span text = SPAN("a\xc3\xa9\xe2\x82\xac\xf0\x9f\x90\x87\x80\xff");

	for (size_t len = 0; len <= text.len; len++)
		assert_int_equal(text_unfinished_tail(span_head(text, len)), tails[len]);
}

static void test_what_could_steer_a_terminal_is_escaped(void **state)
{
	const struct conversion cases[] = {
		{ SPAN("plain ~ \xc3\xa9"), SPAN("plain ~ \xc3\xa9") },
		{ SPAN("a\nhutch: ok\r"), SPAN("a\\x0ahutch: ok\\x0d") },
		{ SPAN("\x1b[2J\0\x7f"), SPAN("\\x1b[2J\\x00\\x7f") },
		{ SPAN("\x9b"), SPAN("\\x9b") },
		{ SPAN("\xc2\x9b"), SPAN("\\xc2\\x9b") },
		{ SPAN("\xc2\xa0"), SPAN("\xc2\xa0") },
		{ SPAN("\xe2\x80\xa8"), SPAN("\\xe2\\x80\\xa8") },
		{ SPAN("\xe2\x80\xae.\xe2\x80\xac"), SPAN("\\xe2\\x80\\xae.\\xe2\\x80\\xac") },
		{ SPAN("\xe2\x81\xa6.\xe2\x81\xa9"), SPAN("\\xe2\\x81\\xa6.\\xe2\\x81\\xa9") },
	};

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf out = { 0 };

		text_add_escaped(&out, row->in);
		expect_span(buf_span(&out), row->out);
	}
}

static void test_base64_goes_both_ways(void **state)
{
	const struct conversion cases[] = {
		{ SPAN(""), SPAN("") },
		{ SPAN("f"), SPAN("Zg==") },
		{ SPAN("fo"), SPAN("Zm8=") },
		{ SPAN("foobar"), SPAN("Zm9vYmFy") },
		{ SPAN("\0\xfb\xff\xfe"), SPAN("APv//g==") },
		{ SPAN("\xfb\xef\xbe"), SPAN("++++") },
	};

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf encoded = { 0 }, decoded = { 0 };

		text_add_base64(&encoded, row->in);
		expect_span(buf_span(&encoded), row->out);
		expect(text_decode_base64(&decoded, row->out), row->out.data);
		expect_span(buf_span(&decoded), row->in);
	}
}

static void test_bad_base64_is_refused(void **state)
{
	const struct conversion cases[] = {
		{ SPAN("Zg"), SPAN("f") }, { SPAN("Z") },     { SPAN("Zg===") },
		{ SPAN("Zg==Zg==") },      { SPAN("Zm 9v") }, { SPAN("Zm\0v") },
		{ SPAN("Zm-_") },
	};

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf out = { 0 };

		expect(text_decode_base64(&out, row->in) == (row->out.data != NULL), row->in.data);
		if (row->out.data)
			expect_span(buf_span(&out), row->out);
	}
}

static void test_percent_escapes_are_decoded_once(void **state)
{
	const struct conversion cases[] = {
		{ SPAN("a%2Fb%2f+"), SPAN("a/b/+") },
		{ SPAN("%2541"), SPAN("%41") },
		{ SPAN("%01%ff"), SPAN("\1\xff") },
		{ SPAN("%00") },
		{ SPAN("a\0") },
		{ SPAN("%") },
		{ SPAN("%4") },
		{ SPAN("%4g") },
		{ SPAN("%-1") },
	};
	AUTO_BUF struct buf of_form = { 0 };

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf out = { 0 };

		expect(text_decode_percent(&out, row->in, false) == (row->out.data != NULL),
		       row->in.data);
		if (row->out.data)
			expect_span(buf_span(&out), row->out);
	}
	assert_true(text_decode_percent(&of_form, SPAN("a+%2B"), true));
	expect_span(buf_span(&of_form), SPAN("a +"));
}

static void test_random_text_keeps_to_its_alphabet(void **state)
{
	char first[41], second[41];

	text_random(first, sizeof(first), ALPHABET_HEX);
	text_random(second, sizeof(second), ALPHABET_HEX);
	assert_int_equal(strlen(first), 40);
	assert_int_equal(strspn(first, ALPHABET_HEX), 40);
	assert_string_not_equal(first, second);
}

static void test_distance_counts_edits(void **state)
{
	assert_int_equal(text_distance(SPAN("memory"), SPAN("MEMORY")), 0);
	assert_int_equal(text_distance(SPAN("memry"), SPAN("memory")), 1);
	assert_int_equal(text_distance(SPAN("kitten"), SPAN("sitting")), 3);
	assert_int_equal(text_distance(SPAN(""), zeros(63)), 63);
	assert_int_equal(text_distance(SPAN(""), zeros(64)), SIZE_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_bad_utf8_is_replaced),
		cmocka_unit_test(test_a_character_cut_anywhere_is_held_back),
		cmocka_unit_test(test_what_could_steer_a_terminal_is_escaped),
		cmocka_unit_test(test_base64_goes_both_ways),
		cmocka_unit_test(test_bad_base64_is_refused),
		cmocka_unit_test(test_percent_escapes_are_decoded_once),
		cmocka_unit_test(test_random_text_keeps_to_its_alphabet),
		cmocka_unit_test(test_distance_counts_edits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
