#include "http/listener.h"

#include "unit/support.h"

static void test_only_a_name_that_cannot_be_rebound_is_loopback(void **state)
{
	static const char *const ours[] = {
		"localhost",
		"LOCALHOST:7480",
		"127.0.0.1",
		"127.9.9.9:1",
		"[::1]",
		"[::1]:7480",
		"49983-id.hutch.localhost:7480",
	};
	static const char *const foreign[] = {
		"",
		":7480",
		"example.com",
		"localhost.example.com",
		"notlocalhost",
		"127.0.0.1.example.com",
		"example.com:localhost",
		"localhost:80@example.com",
		"localhost@example.com",
		"localhost:80:80",
		"0.0.0.0",
		"128.0.0.1",
		"2130706433",
		"127.1",
		"[::]",
		"[::2]:7480",
		"[::1",
		"[::1].example.com",
	};

	ARRAY_EACH(host, ours)
		expect(host_is_loopback(span_of(*host)), *host);
	ARRAY_EACH(host, foreign)
		expect(!host_is_loopback(span_of(*host)), *host);
	assert_false(host_is_loopback((struct span){ 0 }));
}

static void test_a_host_is_named_whatever_its_case_and_port(void **state)
{
	static const char *const same[] = { "a.test", "A.Test:1", "a.test.", "a.test.:443" };
	static const char *const other[] = { "", "b.a.test", "a.test.b", "a.test..", "a.test:1.b" };

	ARRAY_EACH(host, same)
		expect(host_is_named(span_of(*host), "a.test:7480"), *host);
	ARRAY_EACH(host, other)
		expect(!host_is_named(span_of(*host), "a.test:7480"), *host);
}

/* Good addresses would open a port, so they are left to the tests that have a network of their own.
 */
static void test_a_bad_address_is_refused_by_name(void **state)
{
	static const char *const cases[] = {
		"",
		"http",
		"-1",
		"65536",
		":7480",
		"127.0.0.1",
		"127.0.0.1:",
		"127.0.0.1:65536",
		"example.com:7480",
		"[::1]",
		"::1:7480",
	};
	struct listener listener;
	struct error err;

	ARRAY_EACH(address, cases) {
		AUTO_FREE char *words = xformat("'%s' is not an address", *address);

		expect(listener_open(&listener, *address, &err) == -EINVAL, *address);
		expect_words(err.text, words);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_a_name_that_cannot_be_rebound_is_loopback),
		cmocka_unit_test(test_a_host_is_named_whatever_its_case_and_port),
		cmocka_unit_test(test_a_bad_address_is_refused_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
