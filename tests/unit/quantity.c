#include "policy/quantity.h"

#include "unit/support.h"

static void test_quantities_are_read_and_written_back(void **state)
{
	static const struct {
		enum limit limit;
		const char *text;
		uint64_t value;
		const char *written;
	} cases[] = {
		{ LIMIT_MEMORY, "2G", 2 * GIB, "2G" },
		{ LIMIT_MEMORY, "1.5GiB", 1536 * MIB, "1536M" },
		{ LIMIT_MEMORY, " 512 mb ", 512 * MIB, "512M" },
		{ LIMIT_MEMORY, "8Mi", 8 * MIB, "8M" },
		{ LIMIT_MEMORY, "8388609b", 8 * MIB + 1, "8388609" },
		{ LIMIT_MEMORY, "None", UNLIMITED, "none" },
		{ LIMIT_DISK, "1024T", 1ULL << 50, "1024T" },
		{ LIMIT_DISK, ".5G", 512 * MIB, "512M" },
		{ LIMIT_CPUS, "0.01", 10, "0.01" },
		{ LIMIT_CPUS, "1.5", 1500, "1.5" },
		{ LIMIT_CPUS, "4095.999", 4095999, "4095.999" },
		{ LIMIT_PIDS, "1", 1, "1" },
		{ LIMIT_TIMEOUT, "30", 30000, "30s" },
		{ LIMIT_TIMEOUT, "1ms", 1, "1ms" },
		{ LIMIT_TIMEOUT, "1m", 60000, "1m" },
		{ LIMIT_TIMEOUT, "1.5h", 5400000, "90m" },
		{ LIMIT_TIMEOUT, "48h", 172800000, "2d" },
	};
	struct error err;
	uint64_t value;

	ARRAY_EACH(row, cases) {
		expect(limit_parse(row->limit, span_of(row->text), &value, &err) == 0, row->text);
		expect(value == row->value, row->text);
		assert_string_equal(limit_format(row->limit, value).text, row->written);
	}
}

static void test_a_bad_quantity_is_named_and_changes_nothing(void **state)
{
	static const struct {
		enum limit limit;
		int code;
		const char *text;
	} cases[] = {
		{ LIMIT_MEMORY, -EINVAL, "" },
		{ LIMIT_MEMORY, -EINVAL, "G" },
		{ LIMIT_MEMORY, -EINVAL, "-1" },
		{ LIMIT_MEMORY, -EINVAL, "2X" },
		{ LIMIT_MEMORY, -EINVAL, "2GG" },
		{ LIMIT_MEMORY, -EINVAL, "2.G" },
		{ LIMIT_MEMORY, -EINVAL, "1,5G" },
		{ LIMIT_MEMORY, -EINVAL, "1e9" },
		{ LIMIT_MEMORY, -ERANGE, "0" },
		{ LIMIT_MEMORY, -ERANGE, "8388607" },
		{ LIMIT_DISK, -ERANGE, "1025T" },
		/* These would be "none", or 1T, if the sum wrapped around. */
		{ LIMIT_DISK, -ERANGE, "18446744073709551615" },
		{ LIMIT_DISK, -ERANGE, "99999999999999999999999" },
		{ LIMIT_DISK, -ERANGE, "16777217T" },
		{ LIMIT_CPUS, -ERANGE, "0.009" },
		{ LIMIT_CPUS, -EINVAL, "500m" },
		{ LIMIT_PIDS, -ERANGE, "0" },
		{ LIMIT_PIDS, -EINVAL, "1.5" },
		{ LIMIT_TIMEOUT, -ERANGE, "0.0001" },
		{ LIMIT_TIMEOUT, -EINVAL, "1h30m" },
	};
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *quoted = xformat("'%s'", row->text);
		uint64_t value = 7;

		expect(limit_parse(row->limit, span_of(row->text), &value, &err) == row->code,
		       row->text);
		expect(value == 7, row->text);
		expect_words(err.text, quoted);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_quantities_are_read_and_written_back),
		cmocka_unit_test(test_a_bad_quantity_is_named_and_changes_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
