#include "base/buf.h"

#include "fuzz/mutator.h"
#include "unit/support.h"

static void test_numbers_are_big_endian(void **state)
{
	AUTO_BUF struct buf buf = { 0 };

	buf_add_u8(&buf, 0xfe);
	buf_add_be32(&buf, 0x01020304);
	buf_add_be64(&buf, 0x8000000000000005);
	expect_span(buf_span(&buf), SPAN("\xfe\1\2\3\4\x80\0\0\0\0\0\0\5"));
}

static void test_formatted_text_is_never_cut(void **state)
{
	for (int width = 1; width < 600; width++) {
		AUTO_BUF struct buf buf = { 0 };

		buf_format(&buf, "%*d", width, 7);
		assert_int_equal(buf_len(&buf), width);
		assert_string_equal(buf_string(&buf) + width - 1, "7");
	}
}

static void test_an_emptied_buffer_holds_no_memory(void **state)
{
	struct buf buf = { 0 };

	buf_add(&buf, SPAN("abc"));
	buf_consume(&buf, 1);
	assert_string_equal(buf_string(&buf), "bc");
	buf_consume(&buf, SIZE_MAX);
	assert_null(buf.data);
	expect_span(buf_span(&buf), SPAN(""));
}

static void test_a_queue_keeps_its_order_and_does_not_creep(void **state)
{
	AUTO_BUF struct buf buf = { 0 };
	uint32_t added = 0, taken = 0, number;
	uint64_t random = 1;

	for (int round = 0; round < 2000; round++) {
		for (size_t n = random_below(&random, 200); n > 0; n--)
			buf_add_be32(&buf, added++);
		for (size_t kept = random_below(&random, 100) + 1; added - taken > kept; taken++) {
			struct span front = buf_span(&buf);

			assert_true(span_take_be32(&front, &number) && number == taken);
			buf_consume(&buf, sizeof(number));
		}
		assert_true(buf.size < 4 * KIB);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_numbers_are_big_endian),
		cmocka_unit_test(test_formatted_text_is_never_cut),
		cmocka_unit_test(test_an_emptied_buffer_holds_no_memory),
		cmocka_unit_test(test_a_queue_keeps_its_order_and_does_not_creep),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
