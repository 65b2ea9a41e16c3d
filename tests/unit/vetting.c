/* Nothing here is looked up or dialled: names are mapped, and all else is an address. */
#include "importer/registry/vetting.h"

#include "unit/support.h"

static void test_a_download_is_judged_as_a_sandbox_would_be(void **state)
{
	static const struct {
		const char *host, *port, *path;
		const char *refusal, *pin;
	} cases[] = {
		{ "8.8.8.8", "443", "/", NULL, "" },
		{ "8.8.8.8", "5000", "/", "no rule allows it" },
		{ "169.254.169.254", "80", "/", "its address is" },
		{ "[::ffff:a9fe:a9fe]", "80", "/", "its address is" },
		{ "[fd00:ec2::254]", "80", "/", "its address is" },
		{ "10.0.0.1", "443", "/", "its address is private" },
		{ "10.1.0.1", "443", "/", NULL, "" },
		{ "0.0.0.0", "443", "/", "its address is" },
		{ "0.0.0.0", "5001", "/", "no rule allows it" },
		{ "127.0.0.1", "443", "/", "its address is loopback" },
		{ "127.0.0.2", "5001", "/", "no rule allows it" },
		{ "127.0.0.1", "5001", "/", NULL, "" },
		{ "localhost", "443", "/", "its address is loopback" },
		{ "localhost", "5001", "/", NULL, "localhost:5001:127.0.0.1" },
		{ "inner.test", "443", "/", NULL, "inner.test:443:[fd00::5]" },
		{ "narrow.test", "443", "/v2/ours/tags", NULL, "narrow.test:443:10.0.0.6" },
		{ "narrow.test", "443", "/v2/theirs/tags", "that method and path" },
		{ "capped.test", "443", "/", "capped" },
		{ "2130706433", "443", "/", "no host's name" },
		{ "", "443", "/", "no host's name" },
	};
	AUTO_JSON json_t *narrow =
		json_pack("{s:s, s:[s]}", "host", "narrow.test", "paths", "/v2/ours/*");
	AUTO_JSON json_t *capped = json_pack("{s:s, s:s}", "host", "capped.test", "max-sent", "1M");
	struct network network = { 0 };
	struct error err;

	assert_int_equal(network_allow(&network, SPAN("public"), NULL, &err), 0);
	assert_int_equal(network_allow(&network, SPAN("10.1.0.0/16"), NULL, &err), 0);
	assert_int_equal(network_allow_json(&network, narrow, &err), 0);
	assert_int_equal(network_allow_json(&network, capped, &err), 0);
	assert_int_equal(network_open_host_port(&network, SPAN("5001"), &err), 0);
	assert_int_equal(network_map_name(&network, SPAN("inner.test=fd00::5"), &err), 0);
	assert_int_equal(network_map_name(&network, SPAN("narrow.test=10.0.0.6"), &err), 0);
	ARRAY_EACH(row, cases) {
		const struct vetted_request request = { "GET", row->host, row->port, row->path };
		struct vetted vetted = { 0 };
		int r = vet_request(&network, &request, &vetted, &err);

		expect(r == (row->refusal ? -EPERM : 0), row->host);
		if (row->refusal)
			expect_words(err.text, row->refusal);
		else
			assert_string_equal(vetted.pin, row->pin);
	}

	const struct destination to = { .ip = ip_from_v4(0x08080808), .port = 443 };
	assert_null(vet_address(&network, &to, &to.ip, false));
	assert_string_equal(vet_address(&network, &to, &to.ip, true), "the host's own");
	network_done(&network);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_download_is_judged_as_a_sandbox_would_be),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
