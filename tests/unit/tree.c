#include "base/tree.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "fuzz/mutator.h"
#include "unit/support.h"

/* Bytes that no file system can compress or leave out. */
static void make_heavy_file(const char *path)
{
	AUTO_BUF struct buf contents = { 0 };
	uint64_t random = 1;

	while (buf_len(&contents) < MIB)
		buf_add_be32(&contents, (uint32_t)random_below(&random, UINT32_MAX));
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0644);
	assert_true(fd_write_all(fd, buf_span(&contents)) == 0 && fsync(fd) == 0);
}

static void make_tree_with_traps(void)
{
	AUTO_FREE char *outside = path_resolve(fixture_path(), "outside");

	assert_int_equal(path_make_folders("tree/a/b", 0700), 0);
	assert_int_equal(mkdir("outside", 0700), 0);
	make_heavy_file("outside/canary");
	assert_int_equal(symlink(outside, "tree/absolute"), 0);
	assert_int_equal(symlink("../../outside", "tree/a/relative"), 0);
	assert_int_equal(symlink("loop", "tree/loop"), 0);
	assert_int_equal(mkfifo("tree/a/b/fifo", 0600), 0);
}

static void make_deep_tree(const char *name, size_t depth)
{
	AUTO_BUF struct buf path = { 0 };

	buf_add(&path, span_of(name));
	add_repeated(&path, "/deeper", depth);
	AUTO_CLOSE int fd =
		path_open_folder(AT_FDCWD, buf_span(&path), &(struct path_maker){ 0700 });
	assert_int_equal(mknodat(fd, "file", S_IFREG | 0600, 0), 0);
}

static void test_removal_follows_no_link(void **state)
{
	make_tree_with_traps();
	assert_int_equal(symlink("outside", "link"), 0);

	assert_int_equal(tree_remove(AT_FDCWD, "tree"), 0);
	assert_int_equal(tree_remove(AT_FDCWD, "link"), 0);
	assert_int_equal(tree_remove(AT_FDCWD, "missing"), 0);
	assert_int_equal(count_entries("."), 1);
	assert_true(exists("outside/canary"));
}

static void test_removal_of_any_depth_takes_few_descriptors(void **state)
{
	struct rlimit before;

	make_deep_tree("tree", 3000);
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 100, before.rlim_max }), 0);
	int r = tree_remove(AT_FDCWD, "tree");
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);

	assert_int_equal(r, 0);
	assert_int_equal(count_entries("."), 0);
}

static void test_measuring_counts_what_is_in_the_tree_once(void **state)
{
	make_tree_with_traps();
	assert_in_range(tree_measure(AT_FDCWD, "tree"), 1, MIB / 2);
	make_heavy_file("tree/a/b/heavy");
	assert_in_range(tree_measure(AT_FDCWD, "tree"), MIB, MIB + MIB / 2);
	assert_int_equal(link("tree/a/b/heavy", "tree/again"), 0);
	assert_in_range(tree_measure(AT_FDCWD, "tree"), MIB, MIB + MIB / 2);
	assert_int_equal(tree_measure(AT_FDCWD, "missing"), 0);
}

static void test_empty_files_are_not_free(void **state)
{
	for (int i = 0; i < 100; i++) {
		AUTO_FREE char *name = xformat("%d", i);

		make_file(name, SPAN(""));
	}
	assert_in_range(tree_measure(AT_FDCWD, "."), 100 * 512, MIB);
}

static void test_nothing_can_be_hidden_by_depth(void **state)
{
	make_deep_tree("deep", 400);
	make_deep_tree("too-deep", 600);
	assert_true(tree_measure(AT_FDCWD, "deep") < GIB);
	assert_true(tree_measure(AT_FDCWD, "too-deep") > 1ULL << 50);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_removal_follows_no_link),
		FIXTURE_TEST(test_removal_of_any_depth_takes_few_descriptors),
		FIXTURE_TEST(test_measuring_counts_what_is_in_the_tree_once),
		FIXTURE_TEST(test_empty_files_are_not_free),
		FIXTURE_TEST(test_nothing_can_be_hidden_by_depth),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
