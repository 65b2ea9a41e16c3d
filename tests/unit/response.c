#include "driver/response.h"

#include "unit/support.h"

static void test_a_response_is_whole_unfinished_or_refused(void **state)
{
	static const struct {
		const char *text;
		int result;
		const char *body;
	} rows[] = {
		{ "HTTP/1.1 204 \r\nServer: Firecracker API\r\n\r\n", 204, "" },
		{ "HTTP/1.1 400 \r\nContent-Length: 2\r\n\r\n{}", 400, "{}" },
		{ "HTTP/1.1 400 \r\nContent-Length: 2\r\n\r\n{", 0 },
		{ "HTTP/1.1 204 \r\n\r", 0 },
		{ "HTTP/1.1 2", 0 },
		{ "", 0 },
		{ "HTTP/1.1 000 \r\n\r\n", -EPROTO },
		{ "HTTP/1.1 2x4 \r\n\r\n", -EPROTO },
		{ "\r\n\r\n", -EPROTO },
		{ "HTTP/1.1 200 \r\nContent-Length: -1\r\n\r\n", -EPROTO },
	};

	ARRAY_EACH(row, rows) {
		struct span body;

		expect(response_parse(span_of(row->text), &body) == row->result, row->text);
		expect(!row->body || span_is(body, row->body), row->text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_response_is_whole_unfinished_or_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
