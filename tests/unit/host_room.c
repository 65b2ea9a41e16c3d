/* The kernel's files are made up here, so that no host need be filled. */
#include "sandbox/host_room.h"

#include "base/path.h"
#include "base/tree.h"
#include "unit/support.h"

#define V2 "sys/fs/cgroup/service/"
#define V1 "sys/fs/cgroup/memory/service/"
#define IN_V2 "proc/self/cgroup", "0::/service/aside\n"
#define IN_V1 "proc/self/cgroup", "5:cpu:/\n4:memory:/service/aside\n3:pids:/service\n"
#define GIB_TEXT "1073741824\n"

static const struct row {
	const char *name, *lack;
	const char *files[8]; /* paths and their contents, by turns */
} rows[] = {
	{ "nothing to read", NULL, { NULL } },
	{ "memory",
	  "of memory;",
	  { "proc/meminfo", "MemTotal: 8000000 kB\nMemAvailable: 200000 kB\n" } },
	{ "memory enough",
	  NULL,
	  { "proc/meminfo", "MemTotal: 8000000 kB\nMemAvailable: 300000 kB\n" } },
	{ "a small host",
	  NULL,
	  { "proc/meminfo", "MemTotal: 500000 kB\nMemAvailable: 200000 kB\n" } },
	{ "v2 memory",
	  "memory in the server's cgroup",
	  { IN_V2, V2 "memory.max", GIB_TEXT, V2 "memory.current", "1070000000\n" } },
	{ "v2 cache",
	  NULL,
	  { IN_V2, V2 "memory.max", GIB_TEXT, V2 "memory.current", "1070000000\n", V2 "memory.stat",
	    "inactive_file 50000000\nactive_file 40000000\n" } },
	{ "v2 no limit", NULL, { IN_V2, V2 "memory.max", "max\n", V2 "memory.current", GIB_TEXT } },
	{ "v1 memory",
	  "memory in the server's cgroup",
	  { IN_V1, V1 "memory.limit_in_bytes", GIB_TEXT, V1 "memory.usage_in_bytes", GIB_TEXT } },
	{ "v1 cache",
	  NULL,
	  { IN_V1, V1 "memory.limit_in_bytes", GIB_TEXT, V1 "memory.usage_in_bytes", GIB_TEXT,
	    V1 "memory.stat", "inactive_file 0\ntotal_inactive_file 90000000\n" } },
	{ "v2 pids",
	  "processes in the server's cgroup",
	  { IN_V2, V2 "pids.max", "1000\n", V2 "pids.current", "950\n" } },
	{ "v2 pids enough", NULL, { IN_V2, V2 "pids.max", "1000\n", V2 "pids.current", "900\n" } },
	{ "v1 pids, in a container",
	  "processes in the server's cgroup",
	  { IN_V1, "sys/fs/cgroup/pids/pids.max", "1000\n", "sys/fs/cgroup/pids/pids.current",
	    "999\n" } },
	{ "pids",
	  "of processes;",
	  { "proc/loadavg", "0.1 0.1 0.1 2/32000 77\n", "proc/sys/kernel/pid_max", "32768\n" } },
	{ "pids enough",
	  NULL,
	  { "proc/loadavg", "0.1 0.1 0.1 2/30000 77\n", "proc/sys/kernel/pid_max", "32768\n" } },
};

static void each_shortage_is_named(void **state)
{
	const struct reserves reserves = { .memory = UNLIMITED, .disk = 0 };
	AUTO_CLOSE int root_fd = fd_open(AT_FDCWD, ".", O_RDONLY | O_DIRECTORY, 0);

	ARRAY_EACH(row, rows) {
		struct error err;

		for (size_t i = 0; i < ARRAY_LEN(row->files) && row->files[i]; i += 2) {
			AUTO_FREE char *path = path_resolve(fixture_path(), row->files[i]);
			AUTO_FREE char *folder = path_parent(path);

			path_make_folders(folder, 0700);
			make_file(path, span_of(row->files[i + 1]));
		}
		int r = host_room_check(root_fd, root_fd, &reserves, &err);
		expect(r == (row->lack ? HOST_IS_FULL : 0), row->name);
		if (row->lack)
			expect_words(err.text, row->lack);
		tree_remove(root_fd, "proc");
		tree_remove(root_fd, "sys");
	}
}

static void what_is_to_be_written_must_fit_above_the_reserve(void **state)
{
	const struct reserves reserves = { .disk = 1 };
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, ".", O_RDONLY | O_DIRECTORY, 0);
	struct error err;

	assert_int_equal(host_room_check_disk(fd, KIB, &reserves, &err), 0);
	assert_int_equal(host_room_check_disk(fd, UNLIMITED, &reserves, &err), -ENOSPC);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(each_shortage_is_named),
		FIXTURE_TEST(what_is_to_be_written_must_fit_above_the_reserve),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
