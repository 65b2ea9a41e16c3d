#include "sandbox/event.h"

#include "unit/support.h"

#define RESULT "{\"type\":\"result\",\"is_main_result\":true"
#define JSON(value) RESULT ",\"json\":" value "}"
#define FAILURE "{\"type\":\"error\",\"name\":\"a\",\"value\":\"b\""

static enum event_type type_of(struct span line)
{
	AUTO_BUF struct buf out = { 0 };
	enum event_type type = event_copy(line, NULL, &out);

	if (type != EVENT_MALFORMED)
		expect_span(buf_span(&out), line);
	return type;
}

static void test_only_what_a_client_can_read_is_copied(void **state)
{
	static const struct {
		const char *good, *bad;
	} twins[] = {
		{ RESULT "}", "" },
		{ RESULT "}", "{\"type\":\"result\"}" },
		{ RESULT "}", RESULT "} " },
		{ RESULT "}", RESULT },
		{ RESULT "}", RESULT ",\"is_main_result\":true}" },
		{ RESULT "}", RESULT ",\"self\":1}" },
		{ RESULT "}", RESULT ",\"type\":\"stdout\"}" },
		{ RESULT "}", "{\"type\":\"end_of_execution\"}" },
		{ RESULT ",\"text\":\"\"}", RESULT ",\"text\":1}" },
		{ RESULT ",\"extra\":{}}", RESULT ",\"extra\":[]}" },
		{ FAILURE ",\"traceback\":\"\"}", FAILURE "}" },
		{ "{\"type\":\"number_of_executions\",\"execution_count\":1}",
		  "{\"type\":\"number_of_executions\",\"execution_count\":null}" },
		{ JSON("[-0.5e+10,0,null,false]"), JSON("[NaN]") },
		{ JSON("10"), JSON("01") },
		{ JSON("1.0"), JSON("1.") },
		{ JSON("1e1"), JSON("1e") },
		{ JSON("[1,2]"), JSON("[1,]") },
		{ JSON("[[]]"), JSON("[[}]") },
		{ JSON("{\"a\":1}"), JSON("{1:1}") },
		{ JSON("\"\\r\""), JSON("\"\r\"") },
		{ JSON("\"\\u2028\""), JSON("\"\xe2\x80\xa8\"") },
		{ JSON("\"\\ud83d\\uDE42\""), JSON("\"\\u12g4\"") },
		{ JSON("\"\\\\\""), JSON("\"\\x\"") },
	};

	ARRAY_EACH(twin, twins) {
		expect(type_of(span_of(twin->good)) != EVENT_MALFORMED, twin->good);
		expect(type_of(span_of(twin->bad)) == EVENT_MALFORMED, twin->bad);
	}
}

static void test_depth_and_digits_are_capped(void **state)
{
	for (size_t beyond = 0; beyond <= 1; beyond++) {
		AUTO_BUF struct buf deep = { 0 }, number = { 0 };

		buf_add(&deep, SPAN(RESULT ",\"json\":"));
		buf_add(&number, buf_span(&deep));
		add_repeated(&deep, "[", EVENT_DEPTH_MAX + beyond);
		add_repeated(&deep, "]", EVENT_DEPTH_MAX + beyond);
		add_repeated(&number, "9", EVENT_NUMBER_MAX + beyond);
		buf_add_u8(&deep, '}');
		buf_add_u8(&number, '}');
		assert_int_equal(type_of(buf_span(&deep)), beyond ? EVENT_MALFORMED : EVENT_RESULT);
		assert_int_equal(type_of(buf_span(&number)),
		                 beyond ? EVENT_MALFORMED : EVENT_RESULT);
	}
}

static void test_half_a_pair_is_replaced_and_a_note_added(void **state)
{
	AUTO_BUF struct buf out = { 0 };

	event_copy(SPAN(FAILURE ",\"traceback\":\"\\ud800\\u0041\\udc00\"}"), " \"c\"", &out);
	expect_span(buf_span(&out),
	            SPAN("{\"type\":\"error\",\"name\":\"a\",\"value\":\"b \\u0022c\\u0022\","
	                 "\"traceback\":\"\\ufffd\\u0041\\ufffd\"}"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_what_a_client_can_read_is_copied),
		cmocka_unit_test(test_depth_and_digits_are_capped),
		cmocka_unit_test(test_half_a_pair_is_replaced_and_a_note_added),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
