/* What a guest's kernel would never ask of the file server, but one that is taken over might. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "share/server/server.h"
#include "unit/support.h"

static void test_only_well_formed_requests_are_taken(void **state)
{
	static const struct {
		const char *name, *path;
		struct share_request head;
		int result;
	} cases[] = {
		{ "the root", "", { SHARE_VERSION }, 0 },
		{ "a path", "a/..b", { SHARE_VERSION }, 0 },
		{ "another version", "", { SHARE_VERSION + 1 }, -EPROTO },
		{ "no such request", "", { SHARE_VERSION, SHARE_OP_COUNT }, -EPROTO },
		{ "upwards", "a/../..", { SHARE_VERSION }, -EPROTO },
		{ "absolute", "/a", { SHARE_VERSION }, -EPROTO },
		{ "a last slash, which follows a link", "a/", { SHARE_VERSION }, -EPROTO },
		{ "unfinished", "a", { SHARE_VERSION, .data_len = SHARE_DATA_MAX }, -EAGAIN },
		{ "too large", "a", { SHARE_VERSION, .data_len = SHARE_DATA_MAX + 1 }, -EPROTO },
	};

	ARRAY_EACH(row, cases) {
		struct share_request head = row->head;
		AUTO_BUF struct buf bytes = { 0 };
		struct share_call call;

		head.path_len = (uint16_t)strlen(row->path);
		buf_add(&bytes, SPAN_OF_OBJECT(head));
		buf_add(&bytes, span_of(row->path));
		struct span in = buf_span(&bytes);
		expect(share_call_take(&in, &call) == row->result, row->name);
		expect(in.len == (row->result ? buf_len(&bytes) : 0), row->name);
	}
}

static struct file_server server_new(void)
{
	make_file("secret", SPAN("secret"));
	assert_int_equal(mkdir("root", 0700), 0);
	make_file("root/file", SPAN("file"));
	assert_true(symlink("..", "root/up") == 0 && symlink("../secret", "root/link") == 0 &&
	            mkfifo("root/pipe", 0600) == 0);
	return (struct file_server){ .root_fd = fd_open(AT_FDCWD, "root", O_PATH, 0) };
}

static void server_free(struct file_server *server)
{
	fd_close(&server->root_fd);
	file_server_done(server);
}

static int ask(struct file_server *server, struct share_request head, const char *path,
               const char *data)
{
	struct answer answer = { 0 };

	file_server_answer(server, &(struct share_call){ head, span_of(path), span_of(data) },
	                   &answer);
	buf_done(&answer.data);
	return answer.head.result;
}

static void test_no_link_is_followed_and_only_files_are_opened(void **state)
{
	static const struct {
		const char *name, *path, *data;
		struct share_request head;
		int result;
	} cases[] = {
		{ "read", "file", "", { .op = SHARE_READ, .size = 9 }, 4 },
		{ "read a link", "link", "", { .op = SHARE_READ, .size = 9 }, -ENXIO },
		{ "read through a link",
		  "up/secret",
		  "",
		  { .op = SHARE_READ, .size = 9 },
		  -ESTALE },
		{ "read a FIFO", "pipe", "", { .op = SHARE_READ, .size = 9 }, -ENXIO },
		{ "read too much", "file", "", { .op = SHARE_READ, .size = GIB }, -EINVAL },
		{ "no such handle", "", "", { .op = SHARE_READ, .handle = 1 }, -EBADF },
		{ "list a link", "up", "", { .op = SHARE_LIST }, -ENOTDIR },
		{ "sync a FIFO", "pipe", "", { .op = SHARE_SYNC_FOLDER }, -ENOTDIR },
		{ "create at a link",
		  "link",
		  "",
		  { .op = SHARE_OPEN, .open_flags = O_CREAT | O_TRUNC },
		  -ENXIO },
		{ "truncate", "file", "", { .op = SHARE_CHANGE, .flags = FATTR_SIZE }, 0 },
		{ "truncate a link",
		  "link",
		  "",
		  { .op = SHARE_CHANGE, .flags = FATTR_SIZE },
		  -ENXIO },
		{ "chmod a link",
		  "link",
		  "",
		  { .op = SHARE_CHANGE, .flags = FATTR_MODE },
		  -EOPNOTSUPP },
		{ "setgid",
		  "file",
		  "",
		  { .op = SHARE_CHANGE, .flags = FATTR_MODE, .mode = 02700 },
		  -EPERM },
		{ "setgid folder",
		  "",
		  "",
		  { .op = SHARE_CHANGE, .flags = FATTR_MODE, .mode = 02700 },
		  0 },
		{ "link", "file", "hard", { .op = SHARE_LINK }, 0 },
		{ "link upwards", "file", "..", { .op = SHARE_LINK }, -EINVAL },
		{ "move through a link", "file", "up/secret", { .op = SHARE_RENAME }, -ESTALE },
		{ "whiteout",
		  "file",
		  "b",
		  { .op = SHARE_RENAME, .flags = RENAME_WHITEOUT },
		  -EINVAL },
		{ "compare upwards", "", "\2..\1", { .op = SHARE_COMPARE }, -EINVAL },
	};
	struct file_server server = server_new();

	ARRAY_EACH(row, cases)
		expect(ask(&server, row->head, row->path, row->data) == row->result, row->name);
	expect_file("secret", SPAN("secret"));
	server_free(&server);
}

static void test_open_files_are_capped(void **state)
{
	const struct share_request open = { .op = SHARE_OPEN, .keeps = true };
	struct file_server server = server_new();
	size_t count = 0;

	while (count <= SHARE_HANDLES_MAX && ask(&server, open, "file", "") == 0)
		count++;
	assert_in_range(count, 1, SHARE_HANDLES_MAX);
	assert_int_equal(ask(&server, open, "file", ""), -ENFILE);
	for (uint32_t handle = 1; handle <= 2; handle++)
		ask(&server, (struct share_request){ .op = SHARE_CLOSE, .handle = handle }, "", "");
	assert_int_equal(ask(&server, open, "file", ""), 0);
	server_free(&server);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_only_well_formed_requests_are_taken),
		FIXTURE_TEST(test_no_link_is_followed_and_only_files_are_opened),
		FIXTURE_TEST(test_open_files_are_capped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
