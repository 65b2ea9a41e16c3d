#include "confine/procs.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "unit/support.h"

/* From the parent to the resident size, and a field beyond. */
#define FIELDS " 7 42 42 0 -1 4194304 90 0 0 0 1 2 3 4 20 0 5 0 1000 999999 25 0"

static void test_no_name_can_forge_a_field(void **state)
{
	static const char *const names[] = {
		"python3", "", "a b", "(", ")", ") Z 1 1 1 1 1 1", ")\n9 (x) Z 1", "\xff\t",
	};
	struct proc proc;

	ARRAY_EACH(name, names) {
		AUTO_FREE char *text = xformat("42 (%s) S" FIELDS "\n", *name);

		expect(proc_parse_stat(span_of(text), &proc), *name);
		expect(proc.pid == 42 && proc.parent == 7 && !proc.dead, *name);
		expect(proc.threads == 5 && proc.cpu_ms == 100, *name);
		expect(proc.resident_bytes == 25 * (uint64_t)getpagesize(), *name);
	}
}

static void test_a_zombie_is_dead(void **state)
{
	struct proc proc;

	assert_true(proc_parse_stat(SPAN("42 (x) Z" FIELDS), &proc));
	assert_true(proc.dead);
}

static void test_text_that_is_not_whole_is_refused(void **state)
{
	static const char *const cases[] = { "", "42", "42 (x) S 7 42", ("x (x) S" FIELDS) };
	struct proc proc;

	ARRAY_EACH(text, cases)
		expect(!proc_parse_stat(span_of(*text), &proc), *text);
}

static void test_the_kernels_own_text_is_read_under_a_hostile_name(void **state)
{
	AUTO_DIR DIR *all = dir_open(AT_FDCWD, "/proc");
	struct proc proc = { 0 };

	assert_int_equal(prctl(PR_SET_NAME, ") Z 0 0\n) Z 0", 0, 0, 0), 0);
	while (proc.pid != getpid())
		assert_true(procs_next(all, &proc));
	assert_int_equal(proc.parent, getppid());
	assert_false(proc.dead);
	assert_true(proc.resident_bytes > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_no_name_can_forge_a_field),
		cmocka_unit_test(test_a_zombie_is_dead),
		cmocka_unit_test(test_text_that_is_not_whole_is_refused),
		cmocka_unit_test(test_the_kernels_own_text_is_read_under_a_hostile_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
