#include "build/copy/ignore.h"

#include "unit/support.h"

static void test_patterns(void **state)
{
	static const struct {
		const char *text, *ignored, *kept;
	} cases[] = {
		{ "a", "a", "b/a" },
		{ "a", "a/b/c", "ab" },
		{ "/a/", "a/b", "b" },
		{ "./a/../b", "b", "a" },
		{ "\xef\xbb\xbf  a  \r\n#b\r\n", "a", "#b" },
		{ " #b", "#b", "b" },
		{ "*.log", ".log", "a/b.log" },
		{ "*/tmp*", "a/tmp.x/y", "tmp" },
		{ "**/*.go", "a.go", "a.gone" },
		{ "**/.env", "a/b/.env", "a/x.env" },
		{ "**.log", "a/b.log", "a/log" },
		{ "a/**", "a/b/c", "a" },
		{ "a/**/z", "a/z", "a/bz" },
		{ "a/**/z", "a/b/c/z", "z" },
		{ "a?c",
		  "a\xc3\xa9"
		  "c",
		  "a/c" },
		{ "[a-c\xc3\xa9]x", "\xc3\xa9x", "\xc3\xa8x" },
		{ "[^a]", "b", "a" },
		{ "\\*", "*", "a" },
		{ "/!a", "!a", "a" },
		{ "*.md\n! README*.md\nREADME-secret.md", "README-secret.md", "README.md" },
		{ "*\n!src", "a", "src/a" },
		{ "!a\na\n.\n../b", "a", "b" },
	};

	ARRAY_EACH(row, cases) {
		AUTO_STRV struct strv patterns = { 0 };
		struct error err;

		expect(ignore_parse(span_of(row->text), "I", &patterns, &err) == 0, row->text);
		expect(ignore_matches(&patterns, row->ignored), row->text);
		expect(!ignore_matches(&patterns, row->kept), row->text);
	}
}

static void test_what_cannot_be_read_is_refused(void **state)
{
	const struct span texts[] = { SPAN("a\n[b"), SPAN("a\nb\\"), SPAN("a\n!"), SPAN("a\nb\0c"),
		                      SPAN("a\n# b\rc") };

	ARRAY_EACH(text, texts) {
		AUTO_STRV struct strv patterns = { 0 };
		struct error err;

		expect(ignore_parse(*text, "I", &patterns, &err) < 0, text->data);
		expect_words(err.text, "I:2: ");
	}
}

static void test_only_folders_with_exceptions_are_entered(void **state)
{
	char *items[] = { "*", "!a/b/c", "!d*/e" };
	const struct strv patterns = { items, ARRAY_LEN(items) };

	assert_true(ignore_may_except(&patterns, "a/b"));
	assert_true(ignore_may_except(&patterns, "dx"));
	assert_false(ignore_may_except(&patterns, "a/x"));
	assert_false(ignore_may_except(&patterns, "ab"));
}

static void test_many_stars_do_not_backtrack(void **state)
{
	AUTO_BUF struct buf pattern = { 0 }, name = { 0 };

	add_repeated(&pattern, "*a", 100);
	add_repeated(&name, "a", 200);
	assert_true(wildcard_match(buf_span(&pattern), buf_span(&name)));
	buf_add(&pattern, SPAN("b"));
	assert_false(wildcard_match(buf_span(&pattern), buf_span(&name)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_patterns),
		cmocka_unit_test(test_what_cannot_be_read_is_refused),
		cmocka_unit_test(test_only_folders_with_exceptions_are_entered),
		cmocka_unit_test(test_many_stars_do_not_backtrack),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
