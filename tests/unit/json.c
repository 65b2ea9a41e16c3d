#include "base/json.h"

#include "unit/support.h"

/* A cell's events are parsed in the server, where no limit of the sandbox's applies. */
static void test_small_text_cannot_become_a_large_tree(void **state)
{
	static const struct {
		const char *start, *repeated;
		size_t times;
		const char *end, *cause;
	} cases[] = {
		{ "{\"a\":[", "{},", JSON_VALUES_MAX / 4, "0]}", NULL },
		{ "{\"a\":[", "{},", JSON_VALUES_MAX, "0]}", "more than" },
		{ "{\"a\":\"\\\"", "{},", JSON_VALUES_MAX, "\"}", NULL },
		{ "{\"\\\\\":[", "0,", JSON_VALUES_MAX, "0]}", "more than" },
		{ "{\"a\":", "[", JSON_VALUES_MAX / 2, "", "depth" },
	};
	struct error err;

	ARRAY_EACH(row, cases) {
		AUTO_BUF struct buf text = { 0 };
		AUTO_JSON json_t *value = NULL;

		buf_add(&text, span_of(row->start));
		add_repeated(&text, row->repeated, row->times);
		buf_add(&text, span_of(row->end));
		int r = json_parse_object(buf_span(&text), 0, &value, &err);
		expect((r < 0) == (row->cause != NULL), row->start);
		if (row->cause)
			expect_words(err.text, row->cause);
	}
}

static void test_any_bytes_become_one_line_of_ascii(void **state)
{
	AUTO_JSON json_t *text = json_text(SPAN("a\0\n\xe2\x80\xa8\xff"));
	AUTO_BUF struct buf line = { 0 };

	json_add_ascii(&line, text);
	expect_span(buf_span(&line), SPAN("\"a\\u0000\\n\\u2028\\uFFFD\""));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_small_text_cannot_become_a_large_tree),
		cmocka_unit_test(test_any_bytes_become_one_line_of_ascii),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
