#include "isolation/piloted/machine_files.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "unit/support.h"

#define NEXT "a/" MACHINE_OWN "/next"
#define IMAGE FILES_OF_MACHINE "/image"

static const struct image_notes notes = { "key", { "names", 5 } };

/* Files are given to a driver whose user and group have one number. */
static int open_files(const char *name)
{
	if (getuid() != getgid())
		skip();
	assert_int_equal(path_make_folders(name, 0700), 0);
	return fd_open(AT_FDCWD, name, O_RDONLY | O_DIRECTORY, 0);
}

static int open_saved(void)
{
	int fd = open_files("a");

	assert_int_equal(machine_files_prepare(fd, false, getuid()), 0);
	make_file("a/" MACHINE_OWN "/disk", SPAN("disk"));
	assert_int_equal(mkdir(NEXT, 0700), 0);
	make_file(NEXT "/memory", SPAN("memory"));
	return fd;
}

static int check(int fd, const char *key)
{
	AUTO_BUF struct buf aliases = { 0 };
	int r = machine_files_check_image(fd, key, &aliases);

	if (r == 0)
		expect_span(buf_span(&aliases), notes.aliases);
	return r;
}

static void test_an_image_is_out_of_its_writers_reach_and_is_used_once(void **state)
{
	AUTO_CLOSE int fd = open_saved();
	AUTO_CLOSE int held_fd = fd_open(AT_FDCWD, NEXT "/memory", O_WRONLY, 0);
	struct stat st;

	assert_int_equal(chmod(NEXT "/memory", 04777), 0);
	assert_int_equal(machine_files_keep_image(fd, &notes, MIB, getuid()), 0);
	assert_int_equal(fd_write_all(held_fd, SPAN("later")), 0);
	expect_file("a/" IMAGE "/memory", SPAN("memory"));
	assert_true(stat("a/" IMAGE "/memory", &st) == 0 && (st.st_mode & ALLPERMS) == 0444);
	assert_false(exists(NEXT));
	assert_int_equal(check(fd, "other"), -ESTALE);
	assert_int_equal(check(fd, "key"), 0);

	assert_int_equal(machine_files_prepare(fd, true, getuid()), 0);
	expect_file("a/" MACHINE_FROM "/memory", SPAN("memory"));
	assert_int_equal(check(fd, "key"), -ENOENT);
}

static void test_an_image_is_only_a_few_plain_files_of_a_capped_size(void **state)
{
	static const char *const traps[] = { "link", "folder", "fifo",       "large",
		                             "many", "moved",  "forged key", "large in sum" };

	assert_int_equal(mkdir("outside", 0700), 0);
	make_file("outside/memory", SPAN("canary"));
	AUTO_FREE char *outside = path_resolve(fixture_path(), "outside");
	for (size_t i = 0; i < ARRAY_LEN(traps); i++) {
		AUTO_CLOSE int fd = open_saved();

		if (i == 0)
			assert_int_equal(symlink("../../../../outside/memory", NEXT "/devices"), 0);
		if (i == 1)
			assert_int_equal(mkdir(NEXT "/devices", 0700), 0);
		if (i == 2)
			assert_int_equal(mkfifo(NEXT "/devices", 0600), 0);
		if (i == 3)
			make_file(NEXT "/devices", zeros(2 * MIB));
		for (char name[] = NEXT "/a"; i == 4 && name[sizeof(name) - 2]++ < 'z';)
			make_file(name, SPAN(""));
		if (i == 5)
			assert_true(unlink(NEXT "/memory") == 0 && rmdir(NEXT) == 0 &&
			            symlink(outside, NEXT) == 0);
		if (i == 6)
			make_file(NEXT "/key", SPAN("forged"));
		if (i == 7) {
			make_file(NEXT "/devices", zeros(600 * KIB));
			assert_int_equal(link(NEXT "/devices", NEXT "/twin"), 0);
		}
		expect(machine_files_keep_image(fd, &notes, MIB, getuid()) < 0, traps[i]);
		expect(count_entries("a/" FILES_OF_MACHINE) == 1, traps[i]);
		expect(count_entries("outside") == 1, traps[i]);
		assert_int_equal(unlink("a/" MACHINE_OWN "/disk"), 0);
	}
}

static void test_a_copy_shares_the_image_and_has_a_sparse_disk_of_its_own(void **state)
{
	AUTO_CLOSE int fd = open_saved(), fork_fd = open_files("b"), plain_fd = open_files("c");
	struct stat st;

	assert_int_equal(truncate("a/" MACHINE_OWN "/disk", GIB), 0);
	assert_int_equal(machine_files_keep_image(fd, &notes, MIB, getuid()), 0);
	assert_int_equal(machine_files_copy(fd, fork_fd, true, MIB, getuid()), 0);
	assert_int_equal(machine_files_copy(fd, plain_fd, false, MIB, getuid()), 0);
	assert_true(stat("b/" IMAGE "/memory", &st) == 0 && st.st_nlink == 2);
	assert_true(stat("b/" MACHINE_OWN "/disk", &st) == 0 && st.st_nlink == 1);
	assert_true(st.st_size == GIB && st.st_blocks < 1024);
	assert_int_equal(check(fork_fd, "key"), 0);
	assert_int_equal(check(plain_fd, "key"), -ENOENT);
}

static void test_tidying_leaves_only_a_disk_that_is_a_file(void **state)
{
	AUTO_CLOSE int fd = open_saved(), copy_fd = open_files("b");

	assert_int_equal(machine_files_tidy(fd, true), 0);
	assert_int_equal(count_entries("a/" MACHINE_OWN), 1);
	assert_int_equal(rename("a/" MACHINE_OWN "/disk", "canary"), 0);
	assert_int_equal(symlink("../../../canary", "a/" MACHINE_OWN "/disk"), 0);
	assert_int_equal(machine_files_copy(fd, copy_fd, true, MIB, getuid()), 0);
	assert_int_equal(count_entries("b/" MACHINE_OWN), 0);
	assert_int_equal(machine_files_tidy(fd, true), 0);
	assert_int_equal(count_entries("a/" MACHINE_OWN), 0);
	expect_file("canary", SPAN("disk"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_an_image_is_out_of_its_writers_reach_and_is_used_once),
		FIXTURE_TEST(test_an_image_is_only_a_few_plain_files_of_a_capped_size),
		FIXTURE_TEST(test_a_copy_shares_the_image_and_has_a_sparse_disk_of_its_own),
		FIXTURE_TEST(test_tidying_leaves_only_a_disk_that_is_a_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
