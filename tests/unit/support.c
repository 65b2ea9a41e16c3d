#include "unit/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/tree.h"

#define SETTLING_TURNS 200

static struct buf logged;
static char *folder_path;
static size_t fds_before;

void expect_at(bool holds, const char *condition, const char *row, const char *file, int line)
{
	if (holds)
		return;
	print_error("%s does not hold for: %s\n", condition, row);
	_fail(file, line);
}

void expect_span_at(struct span actual, struct span wanted, const char *file, int line)
{
	struct buf shown = { 0 };

	if (span_equal(actual, wanted))
		return;
	text_add_escaped(&shown, span_head(actual, 200));
	buf_add(&shown, SPAN("' is not '"));
	text_add_escaped(&shown, span_head(wanted, 200));
	print_error("'%s'\n", buf_string(&shown));
	buf_done(&shown);
	_fail(file, line);
}

void expect_words_at(const char *text, const char *words, const char *file, int line)
{
	if (strstr(text, words))
		return;
	print_error("'%s' does not say '%s'\n", text, words);
	_fail(file, line);
}

/* The linker sends the product's calls of log_line() here. */
void keep_log_line(const char *format, ...) __asm__("__wrap_log_line") PRINTF(1);

void keep_log_line(const char *format, ...)
{
	char text[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	buf_format(&logged, "%s\n", text);
}

const char *take_log(void)
{
	static struct buf taken;

	buf_done(&taken);
	taken = TAKE(logged, (struct buf){ 0 });
	return buf_string(&taken);
}

struct span zeros(size_t len)
{
	static char bytes[8 * MIB];

	assert_true(len <= sizeof(bytes));
	return (struct span){ bytes, len };
}

void add_repeated(struct buf *out, const char *text, size_t times)
{
	while (times-- > 0)
		buf_add(out, span_of(text));
}

size_t count_entries(const char *folder)
{
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, folder);
	size_t count = 0;

	expect(dir != NULL, folder);
	while (dir_next(dir))
		count++;
	return count;
}

size_t count_open_fds(void)
{
	return count_entries("/proc/self/fd");
}

int fixture_set_up(void **state)
{
	static bool has_loop;
	AUTO_FREE char *name = xformat("%s/hutch-unit-XXXXXX", getenv("TMPDIR") ?: "/tmp");

	if (!TAKE(has_loop, true))
		assert_int_equal(loop_init(), 0);
	assert_non_null(mkdtemp(name));
	assert_int_equal(chdir(name), 0);
	folder_path = getcwd(NULL, 0);
	fds_before = count_open_fds();
	take_log();
	return 0;
}

int fixture_tear_down(void **state)
{
	assert_int_equal(chdir("/"), 0);
	assert_int_equal(tree_remove(AT_FDCWD, folder_path), 0);
	free(TAKE_PTR(folder_path));
	assert_int_equal(count_open_fds(), fds_before);
	return 0;
}

const char *fixture_path(void)
{
	return folder_path;
}

void make_file(const char *path, struct span contents)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0644);

	expect(fd >= 0 && fd_write_all(fd, contents) == 0, path);
}

void expect_file(const char *path, struct span contents)
{
	AUTO_BUF struct buf found = { 0 };

	expect(file_read(AT_FDCWD, path, &found, 8 * MIB) == 0, path);
	expect_span(buf_span(&found), contents);
}

bool exists(const char *path)
{
	struct stat st;

	return lstat(path, &st) == 0;
}

static void do_nothing(struct timer *timer)
{
}

void turn_loop(uint64_t wait_ms)
{
	static struct timer limit;

	timer_start(&limit, wait_ms, do_nothing);
	loop_run_once();
	timer_stop(&limit);
}

void settle(void)
{
	for (int turn = 0; turn < SETTLING_TURNS; turn++)
		turn_loop(0);
}
