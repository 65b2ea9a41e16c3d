#include "policy/network.h"

#include "unit/support.h"

#define AUTO_NETWORK CLEANUP(network_done)
#define AUTO_CLIENT CLEANUP(client_rules_done)

static struct destination destination_of(const char *text)
{
	struct destination to = { .port = 443 };
	struct span host, port;

	expect(authority_split(span_of(text), &host, &port) && destination_parse_host(host, &to) &&
	               (!port.data || port_parse(port, &to.port)),
	       text);
	return to;
}

/* Each word is a rule, a rule's object, or NAME=ADDRESS. The result has been through JSON, as the
 * gateway's has. */
static struct network network_of(const char *words)
{
	AUTO_NETWORK struct network given = { 0 };
	struct network read_back = { 0 };
	struct error err = { 0 };

	for (struct span rest = span_of(words), word; span_take_item(&rest, ' ', &word);) {
		AUTO_JSON json_t *object = NULL;
		int r = span_has(word, '{')   ? json_parse_object(word, 0, &object, &err)
		                                        ?: network_allow_json(&given, object, &err)
		          : span_has(word, '=') ? network_map_name(&given, word, &err)
		                              : network_allow(&given, word, NULL, &err);

		expect(r == 0, err.text);
	}
	AUTO_JSON json_t *sent = network_to_json(&given);
	expect(network_from_json(&read_back, sent, &err) == 0, err.text);
	return read_back;
}

static struct client_rules client_of(const char *allowed, const char *denied)
{
	AUTO_JSON json_t *object = json_pack("{s:[s*], s:[s*]}", "allow", allowed, "deny", denied);
	struct client_rules rules = { 0 };
	struct error err = { 0 };

	expect(client_rules_from_json(&rules, object, &err) == 0, err.text);
	return rules;
}

static void test_a_bad_rule_is_refused_with_its_cause(void **state)
{
	static const struct {
		const char *text, *cause;
	} cases[] = {
		{ "", "is not a host" },
		{ "*", "is not a host" },
		{ "*example.com", "is not a host" },
		{ "a.*.example.com", "is not a host" },
		{ "*.1.2.3.4", "is not a host" },
		{ "10.0.0.1/8", "is not a host" },
		{ "example.com/path", "is not a host" },
		{ "https://example.com/v1", "has a path" },
		{ "https://ann:pw@example.com", "cannot have a user" },
		{ "ftp://example.com", "not a URL of the web" },
		{ "example.com:", "1 to 65535" },
		{ "example.com:65536", "1 to 65535" },
		{ "LocalHost.:80", "--host-port" },
		{ "pipy", "did you mean pypi" },
	};
	AUTO_NETWORK struct network network = { 0 };
	struct error err;

	ARRAY_EACH(row, cases) {
		expect(network_allow(&network, span_of(row->text), NULL, &err) < 0, row->text);
		expect_words(err.text, row->cause);
	}
	assert_true(network_is_closed(&network));
	for (size_t i = 0; i < NETWORK_RULES_MAX; i++)
		assert_int_equal(network_allow(&network, SPAN("a.test"), NULL, &err), 0);
	assert_int_equal(network_allow(&network, SPAN("a.test"), NULL, &err), -E2BIG);
}

static void test_a_bad_narrowing_is_refused_by_its_key(void **state)
{
	static const struct {
		const char *key, *value;
	} cases[] = {
		{ "methods", "[]" },       { "methods", "\"GET\"" }, { "methods", "[\"get\"]" },
		{ "method", "[\"GET\"]" }, { "paths", "[\"v1\"]" },  { "paths", "[\"/*.txt\"]" },
		{ "paths", "[\"/a?b\"]" }, { "max-sent", "-1" },     { "max-sent", "\"lots\"" },
	};
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *text =
			xformat("{\"host\": \"a.test\", \"%s\": %s}", row->key, row->value);
		AUTO_JSON json_t *object = json_loads(text, 0, NULL);
		AUTO_NETWORK struct network network = { 0 };

		expect(network_allow_json(&network, object, &err) < 0, text);
		expect_words(err.text, row->key);
	}
}

static void test_the_most_specific_rule_allows(void **state)
{
	static const struct {
		const char *rules, *to, *by; /* NULL if it is refused */
	} cases[] = {
		{ "", "a.test" },
		{ "A.Test.", "a.test:80", "a.test" },
		{ "a.test", "a.test:8443" },
		{ "a.test:8443", "a.test" },
		{ "a.test:*", "a.test:22", "a.test:*" },
		{ "a.test", "b.a.test" },
		{ "a.test", "a.test.other.test" },
		{ "*.a.test", "a.test" },
		{ "*.a.test", "nota.test" },
		{ "*.a.test", "b-a.test" },
		{ "*.a.test", "b.a.test.other.test" },
		{ "*.a.test", "c.b.a.test", "*.a.test" },
		{ "public *.b.a.test *.a.test", "c.b.a.test", "*.b.a.test" },
		{ "*.a.test b.a.test public", "b.a.test", "b.a.test" },
		{ "public", "a.test:22" },
		{ "pypi", "files.pythonhosted.org", "files.pythonhosted.org" },
		{ "pypi", "pypi" },
		{ "pypi.", "pypi.org" },
		{ "10.0.0.0/8:22 10.1.0.0/16:22", "10.1.2.3:22", "10.1.0.0/16:22" },
		{ "[fd00::/8]:22", "[fd00::5]:22", "[fd00::/8]:22" },
		{ "0.0.0.0/0 ::/0", "a.test" },
		{ "a.test=10.0.0.1", "a.test" },
		{ "a.test a.test=10.0.0.1", "10.0.0.1" },
	};

	ARRAY_EACH(row, cases) {
		AUTO_NETWORK struct network network = network_of(row->rules);
		struct destination to = destination_of(row->to);
		struct verdict verdict = network_judge(&network, NULL, &to);

		expect(!verdict.rule == !row->by, row->rules);
		if (verdict.rule)
			assert_string_equal(host_pattern_format(&verdict.rule->host).text, row->by);
		else
			expect(verdict.refusal && verdict.operator_can_allow, row->rules);
	}
}

static void test_a_host_named_public_is_not_every_host(void **state)
{
	struct destination to = destination_of("a.test");
	struct host_pattern given, read_back;
	struct error err;

	if (host_pattern_parse(SPAN("public.:443"), PORTS_WEB, &given, &err) < 0)
		return;
	struct address_text text = host_pattern_format(&given);
	assert_int_equal(host_pattern_parse(span_of(text.text), PORTS_WEB, &read_back, &err), 0);
	assert_false(host_pattern_matches(&read_back, &to));
}

static void test_an_inner_address_must_be_named(void **state)
{
	static const struct {
		const char *rules, *address, *refusal;
		bool is_own;
	} cases[] = {
		{ "a.test", "1.1.1.1" },
		{ "a.test", "127.0.0.1", "loopback" },
		{ "public:*", "169.254.169.254", "link-local" },
		{ "a.test 0.0.0.0/0 ::/0", "10.0.0.1", "private" },
		{ "a.test 8.0.0.0/6", "10.0.0.1", "private" },
		{ "a.test 10.0.0.0/8", "10.0.0.1" },
		{ "a.test 10.0.0.0/8:22", "10.0.0.1", "private" },
		{ "a.test 10.0.0.0/8", "192.168.0.1", "private" },
		{ "a.test a.test=10.0.0.1", "10.0.0.1" },
		{ "a.test a.test=10.0.0.1", "10.0.0.2", "private" },
		{ "public b.test=10.0.0.1", "10.0.0.1", "private" },
		{ "public 1.1.1.0/24", "1.1.1.1", "the host's own", true },
		{ "a.test 1.1.1.1", "1.1.1.1", NULL, true },
	};
	struct destination to = destination_of("a.test");

	ARRAY_EACH(row, cases) {
		AUTO_NETWORK struct network network = network_of(row->rules);
		struct ip ip = destination_of(row->address).ip;
		const char *refusal = network_refuse_address(&network, NULL, &to, &ip, row->is_own);

		expect(strcmp(refusal ?: "", row->refusal ?: "") == 0, row->rules);
	}
}

static void test_a_clusters_ranges_count_as_private(void **state)
{
	AUTO_JSON json_t *ranges = json_pack("{s:[s]}", "inner", "1.1.0.0/16");
	AUTO_NETWORK struct network network = network_of("public named.test=1.1.1.1");
	struct destination to = destination_of("a.test"), named = destination_of("named.test");
	struct ip inside = destination_of("1.1.1.1").ip, outside = destination_of("1.2.1.1").ip;
	struct error err;

	assert_int_equal(network_from_json(&network, ranges, &err), 0);
	assert_non_null(network_refuse_address(&network, NULL, &to, &inside, false));
	assert_null(network_refuse_address(&network, NULL, &to, &outside, false));
	assert_null(network_refuse_address(&network, NULL, &named, &inside, false));
}

static void test_a_client_can_only_narrow(void **state)
{
	static const struct {
		const char *rules, *allow, *deny, *address;
		enum {
			NOT_LOOKED_UP,
			NOT_DIALLED,
			DIALLED
		} fate; /* of a.test */
	} cases[] = {
		{ "public", NULL, NULL, "1.1.1.1", DIALLED },
		{ "public", NULL, "public", "1.1.1.1", NOT_LOOKED_UP },
		{ "public", "a.test", "public", "1.1.1.1", DIALLED },
		{ "public", "*.a.test", "public", "1.1.1.1", NOT_LOOKED_UP },
		{ "public", NULL, "1.1.1.0/24", "1.1.1.1", NOT_DIALLED },
		{ "public", NULL, "1.1.1.0/24", "1.1.2.1", DIALLED },
		{ "public", "1.1.1.1", "1.1.1.0/24", "1.1.1.1", DIALLED },
		{ "public", "10.0.0.0/8", NULL, "10.0.0.1", NOT_DIALLED },
		{ "public", "a.test", NULL, "127.0.0.1", NOT_DIALLED },
		{ "b.test", "a.test", NULL, "1.1.1.1", NOT_LOOKED_UP },
	};
	struct destination to = destination_of("a.test");

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *name = xformat("row %td", row - cases);
		AUTO_NETWORK struct network network = network_of(row->rules);
		AUTO_CLIENT struct client_rules client = client_of(row->allow, row->deny);
		struct ip ip = destination_of(row->address).ip;
		bool is_known = row->fate != NOT_LOOKED_UP;

		expect(!!network_rule_for_name(&network, &client, &to.name) == is_known, name);
		expect((network_judge(&network, &client, &to).rule != NULL) == is_known, name);
		if (is_known)
			expect(!network_refuse_address(&network, &client, &to, &ip, false) ==
			               (row->fate == DIALLED),
			       name);
	}
}

static void test_the_ceiling_covers_only_what_is_within_it(void **state)
{
	static const struct {
		const char *rules, *wanted;
		bool covered;
	} cases[] = {
		{ "public", "*.a.test", true },         { "public", "1.1.1.0/24", true },
		{ "public", "10.0.0.1", false },        { "a.test:8443", "a.test", true },
		{ "a.test", "*.a.test", false },        { "*.a.test", "a.test", false },
		{ "*.a.test", "*.a.test", true },       { "*.a.test", "*.b.a.test", true },
		{ "*.b.a.test", "*.a.test", false },    { "*.a.test", "public", false },
		{ "*.a.test", "1.1.1.1", false },       { "10.0.0.0/8", "10.1.0.0/16", true },
		{ "10.0.0.0/16", "10.0.0.0/8", false }, { "0.0.0.0/0", "10.0.0.0/8", false },
		{ "0.0.0.0/0", "a.test", false },
	};
	struct host_pattern wanted;
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *name = xformat("%s in %s", row->wanted, row->rules);
		AUTO_NETWORK struct network network = network_of(row->rules);

		expect(host_pattern_parse(span_of(row->wanted), PORTS_ANY, &wanted, &err) == 0,
		       name);
		expect(network_covers(&network, &wanted) == row->covered, name);
	}
}

static void test_a_path_matches_only_if_every_reading_does(void **state)
{
	static const struct {
		const char *pattern, *path;
		bool matches;
	} cases[] = {
		{ "/a", "/a", true },
		{ "/a", "/a/" },
		{ "/a", "/ab" },
		{ "/a", "/A" },
		{ "/a/*/c", "/a/b/c", true },
		{ "/a/*/c", "/a//c" },
		{ "/a/*/c", "/a/b/b/c" },
		{ "/a/*/c", "/a/b%2Fb/c" },
		{ "/a/*/c", "/a/../c" },
		{ "/a/*/c", "/a/b#/c" },
		{ "/a/*", "/a/", true },
		{ "/a/*", "/a/b/c.d", true },
		{ "/a/*", "/a/b%20c/..d", true },
		{ "/a/*", "/a/@scope%2fname", true },
		{ "/a/*", "/a" },
		{ "/a/*", "/a/../b" },
		{ "/a/*", "/a/./b" },
		{ "/a/*", "/a/b/.." },
		{ "/a/*", "/a/%2e%2E/b" },
		{ "/a/*", "/a/..%2fb" },
		{ "/a/*", "/a/%252e%252e/b" },
		{ "/a/*", "/a/..;x/b" },
		{ "/a/*", "/a/..%20/b" },
		{ "/a/*", "/a/..\\b" },
		{ "/a/*", "/a/..%5cb" },
		{ "/a/*", "/a/b%00" },
		{ "/a/*", "/a/b%2" },
	};

	ARRAY_EACH(row, cases)
		expect(path_pattern_matches(row->pattern, span_of(row->path)) == row->matches,
		       row->path);
}

static void test_a_broader_rule_undoes_no_narrowing(void **state)
{
	static const struct {
		const char *to, *method, *path;
		bool permitted;
	} cases[] = {
		{ "api.github.com", "GET", "/repos/a", true },
		{ "api.github.com", "POST", "/markdown", true },
		{ "api.github.com", "POST", "/repos/a", false },
		{ "api.github.com", "GET", "/markdown", false },
		{ "api.github.com:80", "GET", "/user", false },
		{ "github.com", "POST", "/any", true },
	};
	AUTO_NETWORK struct network network = network_of(
		"public "
		"{\"host\":\"api.github.com\",\"methods\":[\"GET\"],\"paths\":[\"/repos/*\"]} "
		"{\"host\":\"*.github.com\",\"methods\":[\"POST\"],\"paths\":[\"/"
		"markdown\"],\"max-sent\":\"1K\"} "
		"{\"host\":\"api.github.com\",\"max-sent\":5000} github");
	struct destination api = destination_of("api.github.com");
	struct verdict verdict = network_judge(&network, NULL, &api);

	assert_true(verdict.narrowed && verdict.cap && verdict.cap->max_sent == KIB);
	ARRAY_EACH(row, cases) {
		struct destination to = destination_of(row->to);

		expect(network_permits_request(&network, &to, row->method, span_of(row->path)) ==
		               row->permitted,
		       row->path);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_bad_rule_is_refused_with_its_cause),
		cmocka_unit_test(test_a_bad_narrowing_is_refused_by_its_key),
		cmocka_unit_test(test_the_most_specific_rule_allows),
		cmocka_unit_test(test_a_host_named_public_is_not_every_host),
		cmocka_unit_test(test_an_inner_address_must_be_named),
		cmocka_unit_test(test_a_clusters_ranges_count_as_private),
		cmocka_unit_test(test_a_client_can_only_narrow),
		cmocka_unit_test(test_the_ceiling_covers_only_what_is_within_it),
		cmocka_unit_test(test_a_path_matches_only_if_every_reading_does),
		cmocka_unit_test(test_a_broader_rule_undoes_no_narrowing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
