#include "isolation/egress/audit_file.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"

#define FILE_MAX (32 * MIB)

static bool is_device(const char *path)
{
	return path_within(path, "/dev") && !path_within(path, "/dev/shm");
}

static int reopen(struct audit_file *file)
{
	AUTO_CLOSE int parent_fd = path_open_parent(file->path, NULL);

	fd_close(&file->fd);
	if (is_device(file->path))
		return file->fd = fd_open(AT_FDCWD, file->path, O_WRONLY | O_APPEND, 0);
	if (parent_fd < 0)
		return parent_fd;
	return file->fd = fd_open(parent_fd, path_name(file->path),
	                          O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);
}

int audit_file_init(struct audit_file *file, const char *path, bool at_once, struct error *err)
{
	*file = (struct audit_file){ .path = path, .fd = -1 };

	int r = path && at_once ? reopen(file) : 0;
	return r < 0 ? error_sys(err, r, "--audit cannot write %s", path) : 0;
}

static int make_room(struct audit_file *file, size_t needed)
{
	struct stat ours, named;

	if (file->fd < 0 && reopen(file) < 0)
		return file->fd;
	if (is_device(file->path) || fstat(file->fd, &ours) < 0 ||
	    ((uint64_t)ours.st_size + needed <= FILE_MAX && ours.st_nlink > 0))
		return 0;

	AUTO_CLOSE int parent_fd = path_open_parent(file->path, NULL);
	AUTO_FREE char *older = xformat("%s.1", path_name(file->path));
	/* Another hutch that shares the file may have moved it aside already. */
	if (fstatat(parent_fd, path_name(file->path), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
	    named.st_ino == ours.st_ino &&
	    renameat(parent_fd, path_name(file->path), parent_fd, older) < 0)
		return last_errno();
	return reopen(file) < 0 ? file->fd : 0;
}

static void name_tenant(const char *tenant, struct span lines, struct buf *out)
{
	for (struct span line; span_take_item(&lines, '\n', &line);) {
		if (!span_ends_with(line, "}"))
			continue;
		buf_add(out, span_head(line, line.len - 1));
		buf_format(out, ",\"tenant\":\"%s\"}\n", tenant);
	}
}

void audit_file_add(struct audit_file *file, struct span lines)
{
	AUTO_BUF struct buf named = { 0 };

	if (file->tenant) {
		name_tenant(file->tenant, lines, &named);
		lines = buf_span(&named);
	}
	int r = file->path ? make_room(file, lines.len) : 0;

	if (file->path && r == 0)
		r = fd_write_all(file->fd, lines);
	if (r < 0 && !file->complained)
		log_line("audit lines are being lost: cannot write %s: %s", file->path,
		         strerror(-r));
	file->complained = r < 0;
}

void audit_file_done(struct audit_file *file)
{
	fd_close(&file->fd);
}
