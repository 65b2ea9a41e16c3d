/*
 * Saving ends gVisor's kernel, and so does a failure to save or to restore. What is known to cause
 * one is therefore looked for first, while the sandbox can still go on.
 */
#include <limits.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "confine/procs.h"
#include "init/gvisor/gvisor.h"
#include "link/gvisor.h"

#define DELETED " (deleted)"
#define LISTING_MAX (16 * MIB)
#define RESET_WITHIN_MS 1000
#define RESET_LOOK_MS 5
#define HOST_FILES " 9p " /* in a list of mounts */

static struct buf first_mount_points;

/* Is this link of /proc to a file of the host's, which a restore would not find by its name? */
static bool is_lost(int dir_fd, const char *name, char path[PATH_MAX])
{
	ssize_t len = readlinkat(dir_fd, name, path, PATH_MAX - 1);
	struct statfs fs;

	if (len <= 0 || path[0] != '/')
		return false;
	path[len] = '\0';
	if (span_ends_with(span_of(path), DELETED) ? getenv(GVISOR_SAVES_UNLINKED) != NULL
	                                           : access(path, F_OK) == 0 || errno != ENOENT)
		return false;

	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_PATH, 0);
	return fstatfs(fd, &fs) == 0 && fs.f_type == V9FS_MAGIC;
}

static bool maps_deleted_file(int process_fd, char path[PATH_MAX])
{
	static const char *const in_memory[] = { "dev/", "memfd:", "SYSV", "[" };
	AUTO_BUF struct buf maps = { 0 };
	struct span line, before;

	file_read(process_fd, "maps", &maps, LISTING_MAX);
	for (struct span rest = buf_span(&maps); span_take_item(&rest, '\n', &line);) {
		bool is_lost =
			span_ends_with(line, DELETED) && span_take_until(&line, '/', &before);

		ARRAY_EACH(prefix, in_memory)
			is_lost = is_lost && !span_take_prefix(&line, *prefix);
		if (is_lost) {
			snprintf(path, PATH_MAX, "/%.*s", SPAN_SHOWN(line));
			return true;
		}
	}
	return false;
}

static bool holds_lost_file(int fd, DIR *open_files, char path[PATH_MAX])
{
	for (struct dirent *entry; (entry = dir_next(open_files));)
		if (is_lost(dirfd(open_files), entry->d_name, path))
			return true;
	return is_lost(fd, "cwd", path) || is_lost(fd, "exe", path) ||
	       (!getenv(GVISOR_SAVES_UNLINKED) && maps_deleted_file(fd, path));
}

/* A row of a table in /proc/net. Its addresses are as "0100007F:0035". */
struct socket_row {
	struct span local, remote, state, inode;
};

static bool take_row(struct span *table, struct socket_row *out)
{
	struct span line, words[10];

	while (span_take_item(table, '\n', &line)) {
		size_t count = 0;

		for (; count < ARRAY_LEN(words); count++) {
			line = span_trim(line);
			if (!span_take_item(&line, ' ', &words[count]))
				break;
		}
		if (count == ARRAY_LEN(words) && span_ends_with(words[0], ":")) {
			*out = (struct socket_row){ words[1], words[2], words[3], words[9] };
			return true;
		}
	}
	return false;
}

static bool is_listed(struct span table, struct span inode)
{
	for (struct socket_row row; take_row(&table, &row);)
		if (span_equal(row.inode, inode))
			return true;
	return false;
}

/* Nothing shows what an epoll watches, so to hold both is taken for that. */
static bool may_poll_tcp(DIR *open_files, struct span tcp_table)
{
	bool has_epoll = false, has_tcp = false;
	char text[64];

	for (struct dirent *entry; (entry = dir_next(open_files));) {
		ssize_t len = readlinkat(dirfd(open_files), entry->d_name, text, sizeof(text));
		struct span link = { text, (size_t)MAX(len, 0) }, inode;

		has_epoll |= span_is(link, "anon_inode:[eventpoll]");
		has_tcp = has_tcp ||
		          (span_take_prefix(&link, "socket:[") &&
		           span_take_until(&link, ']', &inode) && is_listed(tcp_table, inode));
	}
	return has_epoll && has_tcp;
}

static int check_process(int proc_fd, pid_t pid, struct span tcp_table, struct error *err)
{
	AUTO_FREE char *name = xformat("%d", pid);
	AUTO_CLOSE int fd = fd_open(proc_fd, name, O_RDONLY | O_DIRECTORY, 0);
	AUTO_DIR DIR *open_files = fd < 0 ? NULL : dir_open(fd, "fd");
	AUTO_BUF struct buf command = { 0 };
	char path[PATH_MAX];

	if (!open_files)
		return 0;
	if (holds_lost_file(fd, open_files, path))
		return error_set(
			err, -ENOTSUP,
			"this runsc cannot save a process that holds a deleted file, and one "
			"holds %.200s; close it, or install a current runsc",
			path);
	rewinddir(open_files);
	if (getenv(GVISOR_SAVES_POLLED) || !may_poll_tcp(open_files, tcp_table))
		return 0;
	file_read(fd, "cmdline", &command, LISTING_MAX);
	return error_set(
		err, -ENOTSUP,
		"this runsc cannot save a process that waits for TCP with epoll, as %.200s "
		"may; end it, or install a current runsc",
		buf_string(&command));
}

static int check_processes(int proc_fd, struct error *err)
{
	AUTO_DIR DIR *all = dir_open(proc_fd, ".");
	AUTO_BUF struct buf tcp_table = { 0 };
	int r = 0;

	file_read(proc_fd, "1/net/tcp", &tcp_table, LISTING_MAX);
	file_read(proc_fd, "1/net/tcp6", &tcp_table, LISTING_MAX);
	for (struct proc proc; r == 0 && procs_next(all, &proc);)
		if (proc.pid != 1)
			r = check_process(proc_fd, proc.pid, buf_span(&tcp_table), err);
	return r;
}

static bool is_foreign(struct span address)
{
	struct span host = span_head(address, 8);

	return !span_is(host, "00000000") && !span_ends_with(host, "7F");
}

/* A restored kernel has only its loopback's own addresses at first. `closed` is a state, or "". */
static bool has_foreign_socket(int proc_fd, const char *table, const char *closed)
{
	AUTO_BUF struct buf text = { 0 };
	struct socket_row row;

	file_read(proc_fd, table, &text, LISTING_MAX);
	for (struct span rest = buf_span(&text); take_row(&rest, &row);)
		if (!span_is(row.state, closed) &&
		    (is_foreign(row.local) || is_foreign(row.remote)))
			return true;
	return false;
}

/* A reset takes a moment to reach the guest's end. */
static bool keeps_foreign_connection(int proc_fd)
{
	for (int tries = 0; tries < RESET_WITHIN_MS / RESET_LOOK_MS; tries++) {
		if (!has_foreign_socket(proc_fd, "1/net/tcp", "07"))
			return false;
		poll(NULL, 0, RESET_LOOK_MS);
	}
	return true;
}

static void list_mount_points(int proc_fd, struct buf *out)
{
	AUTO_BUF struct buf text = { 0 };
	struct span line;

	file_read(proc_fd, "1/mounts", &text, LISTING_MAX);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);)
		if (span_find(line, SPAN(HOST_FILES)) != SIZE_MAX)
			buf_add(out, span_head(line, span_find(line, SPAN(HOST_FILES))));
}

void gvisor_note_mounts(int proc_fd)
{
	list_mount_points(proc_fd, &first_mount_points);
}

/* runsc finds them again by the paths that they had at first. */
static bool has_moved_mount(int proc_fd)
{
	AUTO_BUF struct buf now = { 0 };

	list_mount_points(proc_fd, &now);
	return !span_equal(buf_span(&now), buf_span(&first_mount_points));
}

int gvisor_make_saveable(int proc_fd, struct error *err)
{
	static const char foreign[] =
		"gVisor cannot save a socket that is tied to an outside address; close it";
	int r = check_processes(proc_fd, err);

	if (r < 0)
		return r;
	if (has_moved_mount(proc_fd))
		return error_set(
			err, -ENOTSUP,
			"gVisor cannot save a sandbox in which a volume or a shown path has "
			"moved with its folder; move that back");
	if (has_foreign_socket(proc_fd, "1/net/udp", ""))
		return error_set(err, -ENOTSUP, foreign);
	link_reset_outgoing(init_link());
	if (keeps_foreign_connection(proc_fd))
		return error_set(err, -ENOTSUP, foreign);
	if (!getenv(GVISOR_SAVES_POLLED))
		link_hold_sockets(init_link(), true);
	return 0;
}
