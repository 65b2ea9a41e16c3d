/* Reading and writing one file. The user decides its home and owner, not what may be accessed. */
#include "agent/files.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "agent/requests.h"
#include "agent/user.h"
#include "base/alloc.h"
#include "base/fd.h"

struct transfer {
	struct stream *stream;
	char *path;
	int fd;
};

int files_open_regular(int dir_fd, const char *path, int flags, struct stat *st)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, path, flags | O_NONBLOCK, 0644);
	struct statfs fs;

	if (fd < 0)
		return fd == -ENXIO ? -EINVAL : fd;
	if (fstat(fd, st) < 0 || fstatfs(fd, &fs) < 0)
		return last_errno();
	if (!S_ISREG(st->st_mode))
		return S_ISDIR(st->st_mode) ? -EISDIR : -EINVAL;
	if (fs.f_type == PROC_SUPER_MAGIC && (flags & O_ACCMODE) != O_RDONLY)
		return -EINVAL;
	return TAKE_FD(fd);
}

int files_pump(int fd, struct stream *stream)
{
	static char bytes[FRAME_BODY_MAX];

	while (!stream_congested(stream)) {
		ssize_t len = read(fd, bytes, sizeof(bytes));

		if (len <= 0)
			return len < 0 ? last_errno() : 0;
		stream_send(stream, FRAME_DATA, (struct span){ bytes, (size_t)len });
	}
	return 1;
}

static void transfer_free(void *owner)
{
	struct transfer *transfer = owner;

	fd_close(&transfer->fd);
	free(transfer->path);
	free(transfer);
}

static void conclude(struct transfer *transfer, int code, const char *verb)
{
	AUTO_BUF struct buf fields = { 0 };
	struct error err;

	if (code == -EINVAL)
		error_format(&err, code, false, "cannot %s %s: it is not a regular file", verb,
		             transfer->path);
	else
		error_format(&err, code, true, "cannot %s %s", verb, transfer->path);
	if (code < 0)
		field_add_error(&fields, &err);
	else
		field_add_text(&fields, FIELD_PATH, transfer->path);
	stream_finish(transfer->stream, buf_span(&fields));
	transfer_free(transfer);
}

/* NULL if the request was refused. */
static struct transfer *transfer_new(struct stream *stream, struct span fields,
                                     const struct stream_ops *ops, struct user *user)
{
	AUTO_FREE char *path = field_text(fields, FIELD_PATH);
	struct error err = { -EINVAL, "a path is needed, shorter than 4096 bytes and with no NUL" };

	if (!path || strlen(path) >= PATH_MAX || user_from_request(fields, user, &err) < 0) {
		stream_fail(stream, &err);
		return NULL;
	}
	struct transfer *transfer = NEW(struct transfer);
	*transfer = (struct transfer){ stream, user_resolve_path(user, path), -1 };
	stream_bind(stream, ops, transfer);
	return transfer;
}

static void send_more(void *owner)
{
	struct transfer *transfer = owner;
	int r = transfer->fd < 0 ? transfer->fd : files_pump(transfer->fd, transfer->stream);

	if (r <= 0)
		conclude(transfer, r, "read");
}

static void file_send(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { refuse_frames, send_more, transfer_free };
	struct user user;
	struct transfer *transfer = transfer_new(stream, request->body, &ops, &user);
	struct stat st;

	if (!transfer)
		return;
	transfer->fd = files_open_regular(AT_FDCWD, transfer->path, O_RDONLY, &st);
	send_more(transfer);
}

static void make_parents(char *path, const struct user *user)
{
	/* A failure here shows when the file is opened. */
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (mkdir(path, 0755) == 0) {
			AUTO_CLOSE int fd =
				fd_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);

			user_adopt(user, fd);
		}
		*slash = '/';
	}
}

static int on_upload_frame(void *owner, struct frame *frame)
{
	struct transfer *transfer = owner;

	if (frame->type != FRAME_DATA && frame->type != FRAME_END)
		return -EPROTO;
	int r = frame->type == FRAME_DATA ? fd_write_all(transfer->fd, frame->body) : 0;
	if (r < 0 || frame->type == FRAME_END)
		conclude(transfer, r, "write");
	return 0;
}

static void file_receive(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { on_upload_frame, NULL, transfer_free };
	struct user user;
	struct transfer *transfer = transfer_new(stream, request->body, &ops, &user);
	struct stat st = { 0 };

	if (!transfer)
		return;
	make_parents(transfer->path, &user);
	/* Emptied only once it is known to be a plain file. */
	transfer->fd = files_open_regular(AT_FDCWD, transfer->path, O_WRONLY | O_CREAT, &st);
	int r = transfer->fd < 0 ? transfer->fd : user_adopt(&user, transfer->fd);
	if (r == 0 && st.st_size > 0 && ftruncate(transfer->fd, 0) < 0)
		r = last_errno();
	if (r < 0)
		conclude(transfer, r, "write");
}

const struct request_route file_requests[] = {
	{ FRAME_READ_FILE, file_send },
	{ FRAME_WRITE_FILE, file_receive },
	{ FRAME_EXPORT, export_folder },
	{ 0 },
};
