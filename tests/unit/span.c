#include "base/span.h"

#include "unit/support.h"

static void test_numbers_are_plain_digits_that_fit(void **state)
{
	const struct {
		struct span text;
		bool valid;
		uint64_t value;
	} cases[] = {
		{ SPAN("0"), true, 0 },
		{ SPAN("0042"), true, 42 },
		{ SPAN("18446744073709551615"), true, UINT64_MAX },
		{ SPAN("18446744073709551616") },
		{ SPAN("99999999999999999999") },
		{ SPAN("") },
		{ SPAN("-1") },
		{ SPAN("+1") },
		{ SPAN(" 1") },
		{ SPAN("1\0") },
		{ SPAN("0x10") },
		{ SPAN("1\xb0") },
	};

	ARRAY_EACH(row, cases) {
		uint64_t value = 7;

		expect(span_to_u64(row->text, &value) == row->valid, row->text.data);
		expect(value == (row->valid ? row->value : 7), row->text.data);
	}
}

static void test_comparisons_use_the_whole_length(void **state)
{
	const struct {
		struct span span;
		const char *text;
		bool equal, equal_nocase;
	} cases[] = {
		{ SPAN("host"), "host", true, true },
		{ SPAN("HoSt"), "host", false, true },
		{ SPAN("hose"), "host" },
		{ SPAN("hos"), "host" },
		{ SPAN("hosts"), "host" },
		{ SPAN("host\0"), "host" },
		{ { 0 }, "host" },
		{ { 0 }, "", true, true },
	};

	ARRAY_EACH(row, cases) {
		const char *name = row->span.data ?: "nothing";

		expect(span_is(row->span, row->text) == row->equal, name);
		expect(span_equal_secret(row->span, span_of(row->text)) == row->equal, name);
		expect(span_is_nocase(row->span, row->text) == row->equal_nocase, name);
	}
}

static void test_a_take_is_whole_or_not_at_all(void **state)
{
	struct span in = SPAN("\xff\1\2\3\4\x80\0\0\0\0\0\0\5abc"), out;
	uint64_t wide;
	uint32_t word;
	uint8_t byte;

	assert_true(span_take_u8(&in, &byte) && byte == 0xff);
	assert_true(span_take_be32(&in, &word) && word == 0x01020304);
	assert_true(span_take_be64(&in, &wide) && wide == 0x8000000000000005);
	assert_false(span_take_be32(&in, &word));
	assert_false(span_take(&in, SIZE_MAX, &out));
	assert_false(span_take_prefix(&in, "abcd"));
	assert_false(span_take_until(&in, ',', &out));
	expect_span(in, SPAN("abc"));
	assert_true(span_take_prefix(&in, "abc"));
	assert_false(span_take_u8(&in, &byte));
}

static void test_items_are_split_at_each_separator(void **state)
{
	static const char *const cases[][2] = {
		{ "", "" },
		{ "a", "[a]" },
		{ "a,b", "[a][b]" },
		{ "a,", "[a]" },
		{ ",a,,b", "[][a][][b]" },
	};

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf items = { 0 };
		struct span in = span_of((*row)[0]), item;

		while (span_take_item(&in, ',', &item))
			buf_format(&items, "[%.*s]", SPAN_SHOWN(item));
		assert_string_equal(buf_string(&items), (*row)[1]);
	}
}

static void test_searches_and_cuts_stay_within_the_span(void **state)
{
	struct span text = span_head(SPAN("ab\0cd|ef"), 5);

	assert_int_equal(span_find(text, SPAN("cd")), 3);
	assert_int_equal(span_find(text, SPAN("d|")), SIZE_MAX);
	assert_true(span_has(text, '\0'));
	assert_false(span_has(text, '|'));
	assert_true(span_ends_with(text, "cd"));
	assert_false(span_ends_with(SPAN("d"), "cd"));
	expect_span(span_after(text, SIZE_MAX), SPAN(""));
	expect_span(span_trim(SPAN(" \ta b\n\t ")), SPAN("a b\n"));
	expect_span(span_trim(SPAN("  ")), SPAN(""));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_numbers_are_plain_digits_that_fit),
		cmocka_unit_test(test_comparisons_use_the_whole_length),
		cmocka_unit_test(test_a_take_is_whole_or_not_at_all),
		cmocka_unit_test(test_items_are_split_at_each_separator),
		cmocka_unit_test(test_searches_and_cuts_stay_within_the_span),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
