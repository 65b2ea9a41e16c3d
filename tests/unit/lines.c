#include "review/lines.h"

#include "fuzz/mutator.h"
#include "unit/support.h"

#define SHORT_MAX 24

static void add_random_lines(struct buf *out, uint64_t *random, size_t count, size_t kinds)
{
	for (size_t i = 0; i < count; i++)
		buf_format(out, "%zu\n", (size_t)random_below(random, kinds));
}

static void add_unmarked(struct buf *out, const struct lines *lines)
{
	for (size_t i = 0; i < lines->count; i++)
		if (!lines->items[i].differs)
			buf_add(out, lines->items[i].text);
}

static void assert_the_rest_is_equal(const struct lines *old, const struct lines *new)
{
	AUTO_BUF struct buf old_rest = { 0 }, new_rest = { 0 };

	add_unmarked(&old_rest, old);
	add_unmarked(&new_rest, new);
	assert_true(span_equal(buf_span(&old_rest), buf_span(&new_rest)));
}

static size_t longest_common(const struct lines *old, const struct lines *new)
{
	size_t table[SHORT_MAX + 1][SHORT_MAX + 1] = { 0 };

	for (size_t i = 0; i < old->count; i++)
		for (size_t j = 0; j < new->count; j++)
			table[i + 1][j + 1] = span_equal(old->items[i].text, new->items[j].text)
			                              ? table[i][j] + 1
			                              : MAX(table[i][j + 1], table[i + 1][j]);
	return table[old->count][new->count];
}

static void test_the_fewest_lines_are_marked(void **state)
{
	uint64_t random = 1;

	for (size_t round = 0; round < 20000; round++) {
		AUTO_BUF struct buf a = { 0 }, b = { 0 };
		AUTO_LINES struct lines old, new;

		add_random_lines(&a, &random, random_below(&random, SHORT_MAX), 2 + round % 20);
		add_random_lines(&b, &random, random_below(&random, SHORT_MAX), 2 + round % 20);
		lines_compare(buf_span(&a), buf_span(&b), &old, &new);
		assert_the_rest_is_equal(&old, &new);
		assert_int_equal(old.count - old.differing, longest_common(&old, &new));
	}
}

static void test_a_missing_line_break_is_a_difference(void **state)
{
	AUTO_LINES struct lines old, new;

	lines_compare(SPAN("a\n\nb\n"), SPAN("a\n\nb"), &old, &new);
	assert_int_equal(new.count, 3);
	assert_true(old.differing == 1 && new.differing == 1 && new.items[2].differs);
}

/* The shortest answer would take some 10^10 steps. */
static void test_a_hard_case_is_cut_short_and_still_correct(void **state)
{
	AUTO_BUF struct buf a = { 0 }, b = { 0 };
	AUTO_LINES struct lines old, new;
	uint64_t random = 1;

	add_random_lines(&a, &random, 100000, 100);
	add_random_lines(&b, &random, 100000, 100);
	lines_compare(buf_span(&a), buf_span(&b), &old, &new);
	assert_the_rest_is_equal(&old, &new);
	assert_true(old.differing > 99000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_fewest_lines_are_marked),
		cmocka_unit_test(test_a_missing_line_break_is_a_difference),
		cmocka_unit_test(test_a_hard_case_is_cut_short_and_still_correct),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
