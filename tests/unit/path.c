#include "base/path.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "unit/support.h"

static void test_paths_are_made_absolute_and_clean(void **state)
{
	static const struct {
		const char *base, *path, *resolved;
	} cases[] = {
		{ "/a", "b", "/a/b" },
		{ "/a", "/b", "/b" },
		{ "/a", "", "/a" },
		{ "/", "", "/" },
		{ "/a", ".//b/./c/", "/a/b/c" },
		{ "/a/b", "../c", "/a/c" },
		{ "/a", "../../../b", "/b" },
		{ "/a", "..", "/" },
		{ "/a", ".../..b", "/a/.../..b" },
	};

	ARRAY_EACH(row, cases) {
		AUTO_FREE char *resolved = path_resolve(row->base, row->path);

		assert_string_equal(resolved, row->resolved);
	}
}

static void test_within_respects_the_slashes(void **state)
{
	static const struct {
		const char *path, *top;
		bool within;
	} cases[] = {
		{ "/proc", "/proc", true },
		{ "/proc/1", "/proc", true },
		{ "/process", "/proc" },
		{ "/pro", "/proc" },
		{ "/a", "/", true },
		{ "/", "/", true },
		{ "/", "/a" },
	};

	ARRAY_EACH(row, cases)
		expect(path_within(row->path, row->top) == row->within, row->path);
}

static void test_a_plain_path_cannot_lead_out(void **state)
{
	const struct span plain[] = { SPAN("a"), SPAN("a/b"), SPAN("..a/b../..."),
		                      SPAN("-\n\xff") };
	const struct span others[] = {
		SPAN(""),      SPAN("/a"), SPAN("a/"),   SPAN("a//b"), SPAN("."),
		SPAN("a/./b"), SPAN(".."), SPAN("../a"), SPAN("a/.."), SPAN("..\0a"),
	};

	ARRAY_EACH(path, plain)
		expect(path_is_plain(*path), path->data);
	ARRAY_EACH(path, others)
		expect(!path_is_plain(*path), path->data);
}

static bool is_folder(int fd, const char *path)
{
	struct stat opened, named;

	return fstat(fd, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

static void test_a_folder_is_opened_through_no_link(void **state)
{
	static const struct {
		const char *path, *opened;
		int code;
	} cases[] = {
		{ "", "top" },
		{ "a/b", "top/a/b" },
		{ "/a//b/", "top/a/b" },
		{ "new/er", "top/new/er" },
		{ "..", NULL, -ELOOP },
		{ "a/../../outside/new", NULL, -ELOOP },
		{ "out", NULL, -ELOOP },
		{ "out/new", NULL, -ELOOP },
		{ "in/b", NULL, -ELOOP },
		{ "dangling/new", NULL, -ELOOP },
		{ "fifo/new", NULL, -ENOTDIR },
	};

	assert_int_equal(path_make_folders("top/a/b", 0700), 0);
	assert_int_equal(mkdir("outside", 0700), 0);
	assert_int_equal(symlink("../outside", "top/out"), 0);
	assert_int_equal(symlink("../outside/missing", "top/dangling"), 0);
	assert_int_equal(symlink("a", "top/in"), 0);
	assert_int_equal(mkfifo("top/fifo", 0600), 0);
	AUTO_CLOSE int top_fd = fd_open(AT_FDCWD, "top", O_PATH, 0);

	ARRAY_EACH(row, cases) {
		AUTO_CLOSE int fd =
			path_open_folder(top_fd, span_of(row->path), &(struct path_maker){ 0700 });

		expect(row->opened ? is_folder(fd, row->opened) : fd == row->code, row->path);
	}
	assert_int_equal(count_entries("outside"), 0);
}

static bool answer(int parent_fd, const void *context)
{
	return *(const bool *)context;
}

static void test_folders_are_made_only_with_leave(void **state)
{
	const struct path_maker no = { 0700, answer, &(bool){ false } };
	const struct path_maker yes = { 0700, answer, &(bool){ true } };

	assert_int_equal(path_open_folder(AT_FDCWD, SPAN("a"), NULL), -ENOENT);
	assert_int_equal(path_open_folder(AT_FDCWD, SPAN("a"), &no), -ENOENT);
	assert_false(exists("a"));
	AUTO_CLOSE int fd = path_open_folder(AT_FDCWD, SPAN("a"), &yes);
	assert_true(is_folder(fd, "a"));
}

static void test_a_part_may_be_as_long_as_a_name(void **state)
{
	const struct path_maker maker = { 0700 };
	AUTO_BUF struct buf name = { 0 };

	add_repeated(&name, "n", NAME_MAX);
	AUTO_CLOSE int fd = path_open_folder(AT_FDCWD, buf_span(&name), &maker);
	assert_true(is_folder(fd, buf_string(&name)));
	buf_add_u8(&name, 'n');
	assert_int_equal(path_open_folder(AT_FDCWD, buf_span(&name), &maker), -ENAMETOOLONG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_paths_are_made_absolute_and_clean),
		FIXTURE_TEST(test_within_respects_the_slashes),
		FIXTURE_TEST(test_a_plain_path_cannot_lead_out),
		FIXTURE_TEST(test_a_folder_is_opened_through_no_link),
		FIXTURE_TEST(test_folders_are_made_only_with_leave),
		FIXTURE_TEST(test_a_part_may_be_as_long_as_a_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
