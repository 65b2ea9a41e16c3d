/* A figure that cannot be read is taken to be no limit: these checks are a courtesy, not a wall. */
#include "sandbox/host_room.h"

#include <sys/resource.h>
#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/fd.h"

#define MEMORY_RESERVE (256 * MIB)
#define DISK_RESERVE (512 * MIB)
#define INODE_RESERVE 1000
#define PID_RESERVE 64
#define DESCRIPTOR_RESERVE 128

static uint64_t reserve_of(uint64_t asked, uint64_t usual, uint64_t total)
{
	return asked != UNLIMITED ? asked : MIN(usual, total / 20);
}

static bool is_short(uint64_t used, uint64_t total, uint64_t reserve)
{
	return total - MIN(used, total) < reserve;
}

static const char *check_memory(int root_fd, uint64_t asked)
{
	AUTO_BUF struct buf text = { 0 };
	uint64_t total_kib, free_kib;

	file_read(root_fd, "proc/meminfo", &text, 64 * KIB);
	if (text_find_number(buf_span(&text), "MemTotal:", &total_kib) &&
	    text_find_number(buf_span(&text), "MemAvailable:", &free_kib) &&
	    free_kib * KIB < reserve_of(asked, MEMORY_RESERVE, total_kib * KIB))
		return "memory";
	return NULL;
}

static const char *check_disk(int disk_fd, uint64_t wanted, uint64_t asked)
{
	struct statvfs fs;

	if (fstatvfs(disk_fd, &fs) < 0)
		return NULL;
	if (is_short(wanted, fs.f_bavail * fs.f_frsize,
	             reserve_of(asked, DISK_RESERVE, fs.f_blocks * fs.f_frsize)))
		return "disk space";
	return fs.f_favail < reserve_of(UNLIMITED, INODE_RESERVE, fs.f_files) ? "inodes" : NULL;
}

/* Page cache counts as used, but gives way. */
static bool lacks_memory(int group_fd, bool is_v1, uint64_t asked)
{
	AUTO_BUF struct buf text = { 0 };
	uint64_t most, used, active = 0, inactive = 0;

	if (!file_read_number(group_fd, is_v1 ? "memory.limit_in_bytes" : "memory.max", "",
	                      &most) ||
	    !file_read_number(group_fd, is_v1 ? "memory.usage_in_bytes" : "memory.current", "",
	                      &used))
		return false;
	uint64_t reserve = reserve_of(asked, MEMORY_RESERVE, most);
	if (!is_short(used, most, reserve))
		return false;
	file_read(group_fd, "memory.stat", &text, 64 * KIB);
	text_find_number(buf_span(&text), is_v1 ? "total_active_file" : "active_file", &active);
	text_find_number(buf_span(&text), is_v1 ? "total_inactive_file" : "inactive_file",
	                 &inactive);
	return is_short(used - MIN(used, active + inactive), most, reserve);
}

static bool lacks_pids(int group_fd)
{
	uint64_t most, used;

	return file_read_number(group_fd, "pids.max", "", &most) &&
	       file_read_number(group_fd, "pids.current", "", &used) &&
	       is_short(used, most, MIN(PID_RESERVE, most / 4));
}

/* From our own cgroup upwards: the limit may be on any of them. `tree` is empty under v2. */
static const char *check_tree(int root_fd, struct span tree, struct span own, uint64_t asked)
{
	AUTO_FREE char *path = span_dup(own);

	for (char *end = path + own.len; end; end = strrchr(path, '/')) {
		*end = '\0';
		AUTO_FREE char *folder = xformat("sys/fs/cgroup/%.*s%s", SPAN_SHOWN(tree), path);
		AUTO_CLOSE int fd = fd_open(root_fd, folder, O_PATH | O_DIRECTORY, 0);

		if (fd >= 0 && !span_is(tree, "pids") && lacks_memory(fd, tree.len > 0, asked))
			return "memory in the server's cgroup";
		if (fd >= 0 && !span_is(tree, "memory") && lacks_pids(fd))
			return "processes in the server's cgroup";
	}
	return NULL;
}

static const char *check_cgroups(int root_fd, uint64_t asked)
{
	AUTO_BUF struct buf text = { 0 };
	struct span line, number, tree;
	const char *lack = NULL;

	file_read(root_fd, "proc/self/cgroup", &text, 64 * KIB);
	for (struct span rest = buf_span(&text); !lack && span_take_item(&rest, '\n', &line);)
		if (span_take_until(&line, ':', &number) && span_take_until(&line, ':', &tree) &&
		    (tree.len == 0 || span_is(tree, "memory") || span_is(tree, "pids")))
			lack = check_tree(root_fd, tree, line, asked);
	return lack;
}

static const char *check_pids(int root_fd)
{
	static const char *const limits[] = { "proc/sys/kernel/pid_max",
		                              "proc/sys/kernel/threads-max" };
	AUTO_BUF struct buf text = { 0 };
	struct span field;
	uint64_t used, most;

	/* "0.1 0.1 0.1 RUNNABLE/ALL LAST" */
	file_read(root_fd, "proc/loadavg", &text, KIB);
	struct span rest = buf_span(&text);
	if (!span_take_until(&rest, '/', &field) || !span_take_until(&rest, ' ', &field) ||
	    !span_to_u64(field, &used))
		return NULL;
	ARRAY_EACH(limit, limits) {
		if (file_read_number(root_fd, *limit, "", &most) && is_short(used, most, most / 20))
			return "processes";
	}
	return NULL;
}

/* Counting is slow, and needless until one of the highest numbers is in use. */
static const char *check_descriptors(void)
{
	struct rlimit limit = { 0 };
	size_t used = 0;

	getrlimit(RLIMIT_NOFILE, &limit);
	int most = (int)MIN(limit.rlim_cur, INT32_MAX),
	    mark = most - MIN(DESCRIPTOR_RESERVE, most / 4);
	int fd = mark;
	while (fd < most && fcntl(fd, F_GETFD) < 0)
		fd++;
	if (fd == most)
		return NULL;
	AUTO_DIR DIR *open = dir_open(AT_FDCWD, "/proc/self/fd");
	while (dir_next(open))
		used++;
	return !open || used > (size_t)mark ? "file descriptors" : NULL;
}

int host_room_check(int root_fd, int disk_fd, const struct reserves *reserves, struct error *err)
{
	const char *lack = check_descriptors()
	                           ?: check_memory(root_fd, reserves->memory)
	                           ?: check_disk(disk_fd, 0, reserves->disk)
	                           ?: check_cgroups(root_fd, reserves->memory)
	                           ?: check_pids(root_fd);

	if (!lack)
		return 0;
	return error_set(err, HOST_IS_FULL,
	                 "the host is short of %s; try again once some sandboxes have ended", lack);
}

int host_room_check_disk(int disk_fd, uint64_t bytes, const struct reserves *reserves,
                         struct error *err)
{
	const char *lack = check_disk(disk_fd, bytes, reserves->disk);

	return lack ? error_set(
			      err, -ENOSPC,
			      "the host is short of %s; delete some paused sandboxes or snapshots",
			      lack)
	            : 0;
}
