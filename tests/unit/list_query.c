#include "api/e2b/list_query.h"

#include "unit/support.h"

static void times_are_read_in_any_zone(void **state)
{
	static const struct {
		const char *text;
		uint64_t ms;
	} cases[] = {
		{ "2024-02-29T00:00:00Z", 1709164800000 },
		{ "2024-02-29T00:00:00.5Z", 1709164800500 },
		{ "2024-02-29T00:00:00.123999999z", 1709164800123 },
		{ "2024-02-29T05:30:00%2B05:30", 1709164800000 },
		{ "2024-02-29T05:30:00+05:30", 1709164800000 },
		{ "2024-02-28T16:00:00-08:00", 1709164800000 },
		{ "0001-01-01T00:00:00Z", 0 },
	};

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *text = xformat("startedAfter=%s", row->text);
		AUTO_LIST_QUERY struct list_query query;
		struct error err;

		expect(list_query_parse(&query, span_of(text), &err) == 0, row->text);
		expect(query.started_from_ms == row->ms, row->text);
	}
}

static void metadata_is_unescaped_as_often_as_it_was_escaped(void **state)
{
	static const struct {
		const char *text, *json;
	} cases[] = {
		{ "metadata=a%252520b%3Dc%252526d", "{\"a b\":\"c&d\"}" },
		{ "metadata=a%3D%252525%26b%3D", "{\"a\":\"%\",\"b\":\"\"}" },
		{ "metadata=a%3D%25252541", "{\"a\":\"%41\"}" },
		{ "metadata=a%3Db%2Bc", "{\"a\":\"b c\"}" },
		{ "metadata=a%3D100%2525", "{\"a\":\"100%\"}" },
		{ "metadata=&state=", "{}" },
	};

	ARRAY_EACH(row, cases) {
		AUTO_LIST_QUERY struct list_query query;
		AUTO_BUF struct buf json = { 0 };
		struct error err;

		expect(list_query_parse(&query, span_of(row->text), &err) == 0, row->text);
		json_add(&json, query.metadata);
		expect_span(buf_span(&json), span_of(row->json));
	}
}

static void what_cannot_be_applied_is_refused(void **state)
{
	static const char *const cases[] = {
		"limit=0",
		"limit=101",
		"limit=-1",
		"order=up",
		"nextToken=abc",
		"state=running,dead",
		"template=%00",
		"metadata=a",
		"metadata=a%3D1%26a%3D2",
		"metadata=a%3D%25ff",
		"startedAfter=2023-02-29T00:00:00Z",
		"startedAfter=2024-00-10T00:00:00Z",
		"startedAfter=2024-01-01T24:00:00Z",
		"startedAfter=2024-01-01T00:00:00",
		"startedAfter=2024-01-01T00:00:00-01:00x",
		"startedAfter=2024-01-01",
		"owner=me",
	};

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *name = span_dup((struct span){ *row, strcspn(*row, "=") });
		AUTO_LIST_QUERY struct list_query query;
		struct error err;

		expect(list_query_parse(&query, span_of(*row), &err) == -EINVAL, *row);
		expect_words(err.text, name);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(times_are_read_in_any_zone),
		cmocka_unit_test(metadata_is_unescaped_as_often_as_it_was_escaped),
		cmocka_unit_test(what_cannot_be_applied_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
