#include "base/accounts.h"

#include "unit/support.h"

static void test_a_line_gives_name_ids_and_home(void **state)
{
	struct account account;

	assert_true(
		account_parse(SPAN("ann:x:1000:4294967294:Ann, B:/home/ann:/bin/sh"), &account));
	assert_string_equal(account.name, "ann");
	assert_string_equal(account.home, "/home/ann");
	assert_int_equal(account.uid, 1000);
	assert_int_equal(account.gid, 4294967294U);
}

/* Read leniently, each of the bad ones would be root, or "stay who you are". */
static void test_a_malformed_id_is_nobody(void **state)
{
	static const struct {
		const char *id;
		bool valid;
	} cases[] = {
		{ "0", true },
		{ "4294967294", true },
		{ "" },
		{ "-1" },
		{ "+0" },
		{ " 0" },
		{ "0x0" },
		{ "0day" },
		{ "4294967295" },
		{ "4294967296" },
		{ "18446744073709551616" },
	};
	struct account account;

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *as_uid = xformat("ann:x:%s:1::/:/bin/sh", row->id);
		AUTO_FREE char *as_gid = xformat("ann:x:1:%s::/:/bin/sh", row->id);

		expect(account_parse(span_of(as_uid), &account) == row->valid, as_uid);
		expect(account_parse(span_of(as_gid), &account) == row->valid, as_gid);
	}
}

static void test_a_line_is_never_cut_to_fit(void **state)
{
	struct span line = SPAN("ann:x:1:1::/home/ann:");
	struct account account;

	for (size_t len = 0; len <= line.len; len++)
		assert_int_equal(account_parse(span_head(line, len), &account), len == line.len);
	assert_false(account_parse(SPAN("root\0ann:x:1:1::/:"), &account));
	for (size_t len = sizeof(account.name) - 1; len <= sizeof(account.name); len++) {
		AUTO_FREE char *long_name = xformat("%0*d:x:1:1::/:", (int)len, 0);

		assert_int_equal(account_parse(span_of(long_name), &account),
		                 len < sizeof(account.name));
	}
}

static void test_only_a_whole_name_is_found(void **state)
{
	struct account account;

	assert_int_equal(account_find("root", &account), 0);
	assert_int_equal(account.uid, 0);
	assert_int_equal(account_find("roo", &account), -ENOENT);
	assert_int_equal(account_find("root:x", &account), -ENOENT);
	assert_int_equal(account_find_id((uid_t)-1, &account), -ENOENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_line_gives_name_ids_and_home),
		cmocka_unit_test(test_a_malformed_id_is_nobody),
		cmocka_unit_test(test_a_line_is_never_cut_to_fit),
		cmocka_unit_test(test_only_a_whole_name_is_found),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
