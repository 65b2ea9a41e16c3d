#include "gateway/dns.h"

#include "gateway/aliases.h"
#include "unit/support.h"

#define HEADER "\x12\x34\1\0\0\1\0\0\0\0\0\0"
#define A_IN "\0\1\0\1"
#define QUESTION "\3WwW\4test\0" A_IN

static void test_only_a_plain_query_is_read(void **state)
{
	const struct {
		const char *what;
		struct span packet;
		const char *name; /* NULL if it gets no answer */
	} cases[] = {
		{ "mixed case", SPAN(HEADER QUESTION), "www.test" },
		{ "EDNS", SPAN("\0\0\1\x20\0\1\0\0\0\0\0\1" QUESTION "\0\0\x29\4\0\0\0\0\0\0\0"),
		  "www.test" },
		{ "the root", SPAN(HEADER "\0" A_IN), "" },
		{ "a dot in a label", SPAN(HEADER "\10www.test\0" A_IN), "" },
		{ "a NUL in a label", SPAN(HEADER "\3w\0w\4test\0" A_IN), "" },
		{ "a number", SPAN(HEADER "\003127\0011\0" A_IN), "" },
		{ "a pointer", SPAN(HEADER "\xc0\x0c" A_IN) },
		{ "a response", SPAN("\0\0\x81\0\0\1\0\0\0\0\0\0" QUESTION) },
		{ "an update", SPAN("\0\0\x28\0\0\1\0\0\0\0\0\0" QUESTION) },
		{ "no question", SPAN("\0\0\1\0\0\0\0\0\0\0\0\0" QUESTION) },
		{ "two questions", SPAN("\0\0\1\0\0\2\0\0\0\0\0\0" QUESTION QUESTION) },
		{ "another class", SPAN(HEADER "\4test\0\0\x10\0\3") },
	};
	struct dns_query query;

	ARRAY_EACH(row, cases) {
		expect(dns_parse_query(row->packet, &query) == (row->name != NULL), row->what);
		if (row->name)
			expect(strcmp(query.name.text, row->name) == 0, row->what);
	}
	for (size_t len = 0; len < cases[0].packet.len; len++)
		assert_false(dns_parse_query(span_head(cases[0].packet, len), &query));
}

static void test_a_name_of_any_length_fits_or_is_dropped(void **state)
{
	for (size_t labels = 1; labels < 250; labels++) {
		AUTO_BUF struct buf packet = { 0 };
		struct dns_query query;

		buf_add(&packet, SPAN(HEADER));
		add_repeated(&packet, "\1x", labels);
		buf_add(&packet, SPAN("\0" A_IN));
		assert_int_equal(dns_parse_query(buf_span(&packet), &query) && *query.name.text,
		                 labels <= 127);
	}
}

static void test_an_answer_repeats_the_question_as_it_was_sent(void **state)
{
	AUTO_BUF struct buf found = { 0 }, missing = { 0 };
	struct dns_query query;

	assert_true(dns_parse_query(SPAN(HEADER QUESTION), &query));
	dns_add_answer(&found, &query, DNS_FOUND, &(uint32_t){ 0xc6120001 });
	expect_span(buf_span(&found), SPAN("\x12\x34\x81\x80\0\1\0\1\0\0\0\0" QUESTION
	                                   "\xc0\x0c" A_IN "\0\0\0\x1e\0\4\xc6\x12\0\1"));
	dns_add_answer(&missing, &query, DNS_NO_SUCH_NAME, NULL);
	expect_span(buf_span(&missing), SPAN("\x12\x34\x81\x83\0\1\0\0\0\0\0\0" QUESTION));
}

static void test_an_alias_stands_for_its_name_or_for_none(void **state)
{
	CLEANUP(aliases_done) struct aliases aliases = { 0 };
	const struct hostname first = { "first.test" };
	uint32_t number = aliases_issue(&aliases, &first);
	struct ip alias = ip_from_v4(number);
	struct hostname found;

	assert_true(ip_is_alias(&alias));
	assert_int_equal(aliases_issue(&aliases, &first), number);
	for (int later = 1; later <= 5000; later++) {
		AUTO_FREE char *text = xformat("n%d.test", later);

		assert_true(hostname_parse(span_of(text), &found));
		struct ip other = ip_from_v4(aliases_issue(&aliases, &found));
		assert_true(ip_is_alias(&other) && !ip_equal(&other, &alias));
		assert_int_equal(aliases_find(&aliases, &alias, &found), later < 4096);
		if (later < 4096)
			assert_string_equal(found.text, first.text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_a_plain_query_is_read),
		cmocka_unit_test(test_a_name_of_any_length_fits_or_is_dropped),
		cmocka_unit_test(test_an_answer_repeats_the_question_as_it_was_sent),
		cmocka_unit_test(test_an_alias_stands_for_its_name_or_for_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
