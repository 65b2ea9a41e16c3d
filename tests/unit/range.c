#include "http/range.h"

#include "unit/support.h"

static void test_one_well_formed_range_is_read(void **state)
{
	static const struct {
		const char *header;
		struct byte_range range;
	} rows[] = {
		{ "bytes=0-0", { false, 0, 0 } },
		{ "Bytes=2-40", { false, 2, 40 } },
		{ "bytes=7-", { false, 7, RANGE_OPEN } },
		{ "bytes=-3", { true, 0, 3 } },
		{ "bytes=9223372036854775807-", { false, INT64_MAX, RANGE_OPEN } },
	};

	ARRAY_EACH(row, rows) {
		struct byte_range range;

		expect(range_parse(span_of(row->header), &range), row->header);
		expect(range.is_suffix == row->range.is_suffix && range.from == row->range.from &&
		               range.to == row->range.to,
		       row->header);
	}
}

static void test_anything_else_is_no_range(void **state)
{
	static const char *const headers[] = {
		"",
		"bytes",
		"bytes=",
		"bytes=-",
		"bytes=3",
		"bytes=4-3",
		"bytes=0-1,3-4",
		"bytes=--1",
		"lines=0-1",
		"bytes=+1-2",
		"bytes=0x1-",
		"bytes=9223372036854775808-",
		"bytes=0-18446744073709551616",
	};

	ARRAY_EACH(header, headers)
		expect(!range_parse(span_of(*header), &(struct byte_range){ 0 }), *header);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_one_well_formed_range_is_read),
		cmocka_unit_test(test_anything_else_is_no_range),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
