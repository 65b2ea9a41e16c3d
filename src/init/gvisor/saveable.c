/*
 * Saving ends gVisor's kernel, and so does a failure to save or to restore. What is known to cause
 * one is therefore looked for first, while the sandbox can still go on.
 */
#include <limits.h>
#include <linux/magic.h>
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

static bool holds_lost_file(int proc_fd, pid_t pid, char path[PATH_MAX])
{
	AUTO_FREE char *name = xformat("%d", pid);
	AUTO_CLOSE int fd = fd_open(proc_fd, name, O_RDONLY | O_DIRECTORY, 0);
	AUTO_DIR DIR *open_files = fd < 0 ? NULL : dir_open(fd, "fd");

	for (struct dirent *entry; (entry = dir_next(open_files));)
		if (is_lost(dirfd(open_files), entry->d_name, path))
			return true;
	return is_lost(fd, "cwd", path) || is_lost(fd, "exe", path) ||
	       (!getenv(GVISOR_SAVES_UNLINKED) && maps_deleted_file(fd, path));
}

/* "0100007F:0035", as /proc/net writes it. */
static bool is_foreign(struct span address)
{
	struct span host = span_head(address, 8);

	return !span_is(host, "00000000") && !span_ends_with(host, "7F");
}

/* A restored kernel has only its loopback's own addresses at first. */
static bool has_foreign_socket(int proc_fd, const char *table, const char *closed)
{
	AUTO_BUF struct buf text = { 0 };
	struct span line, number, local, remote;

	file_read(proc_fd, table, &text, LISTING_MAX);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		if (!span_take_until(&line, ':', &number))
			continue;
		line = span_trim(line);
		if (span_take_until(&line, ' ', &local) && span_take_until(&line, ' ', &remote) &&
		    !(closed && span_take_prefix(&line, closed)) &&
		    (is_foreign(local) || is_foreign(remote)))
			return true;
	}
	return false;
}

int gvisor_make_saveable(int proc_fd, struct error *err)
{
	AUTO_DIR DIR *all = dir_open(proc_fd, ".");
	char path[PATH_MAX];

	for (struct proc proc; procs_next(all, &proc);)
		if (proc.pid != 1 && holds_lost_file(proc_fd, proc.pid, path))
			return error_set(
				err, -EBUSY,
				"this runsc cannot save a process that holds a deleted file, and "
				"one holds %.200s",
				path);
	link_reset_outgoing(init_link());
	if (has_foreign_socket(proc_fd, "1/net/tcp", "07") ||
	    has_foreign_socket(proc_fd, "1/net/udp", NULL))
		return error_set(err, -EBUSY,
		                 "gVisor cannot save a socket that is tied to an outside address");
	return 0;
}
