/* `--out`, against an agent that has been taken over. Every path that it names is in the fixture.
 */
#include "cli/run_out.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/tree.h"
#include "unit/fake_agent.h"

#define RESULTS "canary/results"
#define OUTSIDE "canary/outside"
#define DISK_LIMIT MIB
#define MUTATED_ROUNDS 3000

static struct copy {
	struct invocation invocation;
	struct run_out out;
	struct channel *channel;
	struct fake_agent agent;
	struct error channel_failure;
	size_t ends;
} copy;

static void on_channel_failed(void *owner, const struct error *err)
{
	copy.channel_failure = *err;
	channel_free(TAKE_PTR(copy.channel));
}

static void on_copied(struct run_out *out)
{
	copy.ends++;
}

static int make_canary(void **state)
{
	fixture_set_up(state);
	assert_int_equal(path_make_folders(OUTSIDE, 0700), 0);
	make_file(OUTSIDE "/file", SPAN("untouched"));
	return 0;
}
#define CANARY_TEST(test) cmocka_unit_test_setup_teardown(test, make_canary, fixture_tear_down)

static void begin(void)
{
	static const struct own_option none[] = { { 0 } };
	static const struct syntax syntax = { POLICY_FOR_RUN, "", "", none };
	static char *flags[] = { "--out=/out:" RESULTS, "--disk=1M", NULL };
	static const struct channel_ops ops = { .failed = on_channel_failed };
	struct error err;

	copy = (struct copy){ 0 };
	take_log();
	assert_int_equal(tree_remove(AT_FDCWD, RESULTS), 0);
	expect(invocation_parse(&copy.invocation, &syntax, flags, &err) == 0, err.text);
	expect(run_out_init(&copy.out, &copy.invocation, &err) == 0, err.text);
	copy.channel = channel_new(fake_agent_start(&copy.agent), &ops, NULL);
	run_out_start(&copy.out, copy.channel, on_copied);
	RUN_UNTIL(copy.agent.requests > 0);
}

/* Whatever was said, the copy ends once, and nothing outside its folder has changed. */
static void hang_up(void)
{
	fake_agent_hang_up(&copy.agent);
	RUN_UNTIL(!copy.channel);
	fake_agent_done(&copy.agent);
	run_out_done(&copy.out);
	invocation_done(&copy.invocation);

	assert_int_equal(copy.ends, 1);
	assert_int_equal(count_entries("."), 1);
	assert_int_equal(count_entries("canary"), 2);
	assert_int_equal(count_entries(OUTSIDE), 1);
	expect_file(OUTSIDE "/file", SPAN("untouched"));
}

static void finish(void)
{
	fake_agent_send(&copy.agent, FRAME_DONE, SPAN(""));
	hang_up();
}

static void announce(struct span path, uint64_t mode, uint64_t size)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add(&fields, FIELD_PATH, path);
	field_add_number(&fields, FIELD_MODE, mode);
	field_add_number(&fields, FIELD_SIZE, size);
	fake_agent_send(&copy.agent, FRAME_ENTRY, buf_span(&fields));
}

static void send_contents(struct span contents)
{
	for (; contents.len > 0; contents = span_after(contents, FRAME_BODY_MAX))
		fake_agent_send(&copy.agent, FRAME_DATA, span_head(contents, FRAME_BODY_MAX));
}

static void send_file(struct span path, struct span contents)
{
	announce(path, 0644, contents.len);
	send_contents(contents);
}

static void test_honest_files_arrive(void **state)
{
	begin();
	send_file(SPAN("a"), SPAN("one"));
	send_file(SPAN("empty"), SPAN(""));
	send_file(SPAN("..x/-y/z\n"), zeros(300 * KIB));
	finish();

	assert_false(copy.out.failed);
	assert_string_equal(take_log(), "");
	assert_int_equal(count_entries(RESULTS), 3);
	expect_file(RESULTS "/a", SPAN("one"));
	expect_file(RESULTS "/empty", SPAN(""));
	expect_file(RESULTS "/..x/-y/z\n", zeros(300 * KIB));
}

static void test_a_path_that_leads_out_breaks_the_protocol(void **state)
{
	AUTO_FREE char *absolute = path_resolve(fixture_path(), OUTSIDE "/file");
	const struct span paths[] = {
		SPAN("../outside/file"),
		SPAN("../new"),
		SPAN("a/../../outside/new"),
		SPAN(".."),
		SPAN("..\0x/outside/file"),
		SPAN("."),
		SPAN(""),
		SPAN("a/"),
		span_of(absolute),
	};

	ARRAY_EACH(path, paths) {
		begin();
		send_file(*path, SPAN("planted"));
		finish();
		expect(copy.out.failed && count_entries(RESULTS) == 0, path->data);
		expect_words(copy.channel_failure.text, "broke the protocol");
		expect_words(take_log(), "--out /out is not complete");
	}
}

static void test_a_link_on_the_host_is_not_gone_through(void **state)
{
	begin();
	assert_int_equal(symlink("../outside", RESULTS "/link"), 0);
	send_file(SPAN("link/file"), SPAN("planted"));
	send_file(SPAN("folder/file"), SPAN("fine"));
	finish();

	assert_true(copy.out.failed);
	expect_words(take_log(), "link/file: on the host, a link is in its way");
	expect_file(RESULTS "/folder/file", SPAN("fine"));
}

static void test_a_trap_with_the_files_name_is_replaced(void **state)
{
	static const char *const names[] = { "soft", "hard", "fifo" };

	begin();
	assert_int_equal(symlink("../outside/file", RESULTS "/soft"), 0);
	assert_int_equal(link(OUTSIDE "/file", RESULTS "/hard"), 0);
	assert_int_equal(mkfifo(RESULTS "/fifo", 0600), 0);
	ARRAY_EACH(name, names)
		send_file(span_of(*name), SPAN("new"));
	finish();

	assert_false(copy.out.failed);
	ARRAY_EACH(name, names) {
		AUTO_FREE char *path = xformat(RESULTS "/%s", *name);

		expect_file(path, SPAN("new"));
	}
}

static void test_of_a_mode_only_executable_is_kept(void **state)
{
	static const struct {
		uint64_t sent;
		mode_t kept;
	} cases[] = {
		{ S_IFREG | 0644, 0644 },
		{ S_IFREG | 07777, 0755 },
		{ S_IFCHR | 04000, 0644 },
		{ UINT64_MAX, 0755 },
	};
	struct stat st;

	umask(022);
	ARRAY_EACH(row, cases) {
		begin();
		announce(SPAN("file"), row->sent, 0);
		finish();
		assert_int_equal(lstat(RESULTS "/file", &st), 0);
		assert_int_equal(st.st_mode, S_IFREG | row->kept);
	}
}

static void test_the_disk_limit_holds_whatever_size_is_announced(void **state)
{
	static const uint64_t announced[] = { DISK_LIMIT * 3 / 4, 1, UINT64_MAX };

	ARRAY_EACH(size, announced) {
		begin();
		send_file(SPAN("first"), zeros(DISK_LIMIT / 2));
		announce(SPAN("second"), 0644, *size);
		send_contents(zeros(DISK_LIMIT * 3 / 4));
		finish();

		assert_true(copy.out.failed);
		assert_int_equal(count_entries(RESULTS), 1);
		expect_file(RESULTS "/first", zeros(DISK_LIMIT / 2));
		expect_words(take_log(), "--out");
	}
}

static void test_folders_count_against_the_disk_limit(void **state)
{
	begin();
	for (int i = 0; i < 40; i++) {
		AUTO_BUF struct buf path = { 0 };

		buf_format(&path, "%d", i);
		add_repeated(&path, "/a", 50);
		send_file(buf_span(&path), SPAN(""));
	}
	finish();

	assert_true(exists(RESULTS "/0/a/a"));
	assert_true(copy.out.failed);
	expect_words(take_log(), "disk limit");
	assert_in_range(tree_measure(AT_FDCWD, RESULTS), 0, 2 * DISK_LIMIT);
}

static void test_a_file_that_is_not_whole_never_gets_its_name(void **state)
{
	static const struct line endings[][2] = {
		{ { 0, SPAN("\0\0\0\5\0\0\0\1\x10\0ab") } },
		{ { FRAME_DONE, SPAN(WITH_ERRNO("\5") WITH_MESSAGE("\4", "lost")) } },
		{ { FRAME_STDERR, SPAN("x") } },
		{ { FRAME_DONE, SPAN("") } },
	};

	ARRAY_EACH(ending, endings) {
		begin();
		send_file(SPAN("whole"), SPAN("abc"));
		announce(SPAN("half"), 0644, 8);
		send_contents(SPAN("abc"));
		fake_agent_say(&copy.agent, *ending);
		hang_up();

		assert_true(copy.out.failed);
		expect_words(take_log(), "--out");
		assert_int_equal(count_entries(RESULTS), 1);
		expect_file(RESULTS "/whole", SPAN("abc"));
	}
}

static void test_nothing_that_is_said_reaches_outside(void **state)
{
	/* The first three paths are each one edit away from leading out. */
	static const struct line lines[] = {
		{ FRAME_ENTRY, SPAN(WITH_PATH("\x0c", "a/..-../file") WITH_SIZE("\1")) },
		{ FRAME_DATA, SPAN("x") },
		{ FRAME_ENTRY, SPAN(WITH_PATH("\x0f", "-./outside/file") WITH_SIZE("\1")) },
		{ FRAME_DATA, SPAN("x") },
		{ FRAME_ENTRY, SPAN(WITH_PATH("\x09", "linj/file") WITH_SIZE("\0")) },
		{ FRAME_ENTRY, SPAN(WITH_PATH("\4", "pipe") WITH_ERRNO("\x16")) },
		{ FRAME_DONE, SPAN("") },
		{ 0 },
	};
	size_t succeeded = 0, failed = 0;
	uint64_t random = 1;

	for (int round = 0; round < MUTATED_ROUNDS; round++) {
		begin();
		assert_int_equal(symlink("../outside", RESULTS "/link"), 0);
		fake_agent_garble(&copy.agent, lines, &random);
		hang_up();
		if (copy.out.failed)
			expect_words(take_log(), "--out");
		failed += copy.out.failed;
		succeeded += !copy.out.failed;
	}
	/* Or the damage is too slight, or too great, to prove anything. */
	assert_true(succeeded > MUTATED_ROUNDS / 100 && failed > MUTATED_ROUNDS / 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CANARY_TEST(test_honest_files_arrive),
		CANARY_TEST(test_a_path_that_leads_out_breaks_the_protocol),
		CANARY_TEST(test_a_link_on_the_host_is_not_gone_through),
		CANARY_TEST(test_a_trap_with_the_files_name_is_replaced),
		CANARY_TEST(test_of_a_mode_only_executable_is_kept),
		CANARY_TEST(test_the_disk_limit_holds_whatever_size_is_announced),
		CANARY_TEST(test_folders_count_against_the_disk_limit),
		CANARY_TEST(test_a_file_that_is_not_whole_never_gets_its_name),
		CANARY_TEST(test_nothing_that_is_said_reaches_outside),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
