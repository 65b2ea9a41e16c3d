/* For --out: sends every regular file beneath a folder. Links and special files are only named. */
#include <signal.h>

#include "agent/files.h"
#include "agent/requests.h"
#include "agent/sharing.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/limits.h"

#define DEPTH_MAX 64

struct export
{
	struct stream *stream;
	struct level {
		DIR *dir;
		char *prefix;
	} levels[DEPTH_MAX];
	size_t depth;
	uint64_t bytes_left;
	int file_fd;
};

static void leave_level(struct export *export)
{
	struct level *level = &export->levels[--export->depth];

	dir_close(&level->dir);
	free(level->prefix);
}

static void export_free(void *owner)
{
	struct export *export = owner;

	while (export->depth > 0)
		leave_level(export);
	fd_close(&export->file_fd);
	free(export);
}

static int enter_level(struct export *export, int parent_fd, const char *name, const char *path)
{
	if (export->depth == DEPTH_MAX)
		return -ENAMETOOLONG;

	DIR *dir = dir_open(parent_fd, name);
	if (!dir)
		return last_errno();
	export->levels[export->depth++] =
		(struct level){ dir, xformat("%s%s", path, *path ? "/" : "") };
	return 0;
}

static void visit(struct export *export, const struct level *level, const char *name)
{
	AUTO_FREE char *path = xformat("%s%s", level->prefix, name);
	AUTO_BUF struct buf fields = { 0 };
	int parent_fd = dirfd(level->dir), r = -EINVAL;
	struct stat st;

	if (fstatat(parent_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		r = last_errno();
	else if (S_ISREG(st.st_mode) && (uint64_t)st.st_size > export->bytes_left)
		r = -EFBIG;
	else if (S_ISREG(st.st_mode))
		r = export->file_fd =
			files_open_regular(parent_fd, name, O_RDONLY | O_NOFOLLOW, &st);
	else if (S_ISDIR(st.st_mode) && (r = enter_level(export, parent_fd, name, path)) == 0)
		return;

	field_add_text(&fields, FIELD_PATH, path);
	if (r < 0) {
		field_add_number(&fields, FIELD_ERRNO, (uint64_t)-r);
	} else {
		field_add_number(&fields, FIELD_MODE, st.st_mode);
		field_add_number(&fields, FIELD_SIZE, (uint64_t)st.st_size);
		export->bytes_left -= MIN((uint64_t)st.st_size, export->bytes_left);
	}
	stream_send(export->stream, FRAME_ENTRY, buf_span(&fields));
}

static void send_more(void *owner)
{
	struct export *export = owner;
	struct error err;
	int r = 0;

	while (r == 0 && export->depth > 0) {
		if (export->file_fd >= 0 && (r = files_pump(export->file_fd, export->stream,
		                                            &(uint64_t){ UNLIMITED })) != 0)
			break;
		fd_close(&export->file_fd);
		if (stream_congested(export->stream))
			return;

		struct level *level = &export->levels[export->depth - 1];
		struct dirent *entry = dir_next(level->dir);
		if (entry)
			visit(export, level, entry->d_name);
		else
			leave_level(export);
	}
	if (r > 0)
		return;
	if (r < 0) {
		error_format(&err, r, true, "cannot read a file");
		stream_fail(export->stream, &err);
	} else {
		stream_finish(export->stream, SPAN(""));
	}
	export_free(export);
}

void export_folder(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { refuse_frames, send_more, export_free };
	AUTO_FREE char *named = field_text(request->body, FIELD_PATH);
	AUTO_FREE char *path = named ? sharing_locate(named) : NULL;
	struct export *export = NEW(struct export);
	struct error err;

	kill(-1, SIGKILL);
	export->stream = stream;
	export->file_fd = -1;
	export->bytes_left = field_number(request->body, FIELD_SIZE, UINT64_MAX);
	int r = path ? enter_level(export, AT_FDCWD, path, "") : -EINVAL;
	if (r < 0) {
		error_format(&err, r, true, "cannot open the folder");
		stream_fail(stream, &err);
		export_free(export);
		return;
	}
	stream_bind(stream, &ops, export);
	send_more(export);
}
