/* What the requests about files share, and those that take no time. */
#include "agent/files.h"

#include <stdio.h>
#include <unistd.h>

#include "agent/entry.h"
#include "agent/requests.h"
#include "base/alloc.h"
#include "base/fd.h"

#define FOLDER_MODE 0755

int file_task_path(const struct file_task *task, struct span fields, uint8_t tag,
                   char out[PATH_MAX], struct error *err)
{
	AUTO_FREE char *given = field_text(fields, tag);
	AUTO_FREE char *path = given ? user_resolve_path(&task->user, given) : NULL;

	if (!path || snprintf(out, PATH_MAX, "%s", path) >= PATH_MAX)
		return error_set(err, -EINVAL,
		                 "a path is needed, shorter than 4096 bytes and with no NUL");
	return 0;
}

bool file_task_begin(struct file_task *task, struct stream *stream, struct span fields)
{
	struct error err;

	if (user_from_request(fields, &task->user, &err) < 0 ||
	    file_task_path(task, fields, FIELD_PATH, task->path, &err) < 0) {
		stream_fail(stream, &err);
		return false;
	}
	task->stream = stream;
	task->flags = (unsigned)field_number(fields, FIELD_FLAGS, 0);
	task->uid = (unsigned)field_number(fields, FILE_UID, NOT_GIVEN);
	task->gid = (unsigned)field_number(fields, FILE_GID, NOT_GIVEN);
	task->mode = (unsigned)field_number(fields, FIELD_MODE, NOT_GIVEN);
	return true;
}

int file_task_assign(const struct file_task *task, int fd, unsigned mode)
{
	int r = 0;

	if (task->uid == NOT_GIVEN && task->gid == NOT_GIVEN)
		r = user_adopt(&task->user, fd);
	else if (fchown(fd, task->uid, task->gid) < 0)
		r = errno == EINVAL ? FILE_NO_SUCH_OWNER : last_errno();
	return r == 0 && mode != NOT_GIVEN && fchmod(fd, mode) < 0 ? last_errno() : r;
}

int file_task_sync(const struct file_task *task, int dir_fd)
{
	if (!(task->flags & FILE_DURABLE))
		return 0;
	AUTO_CLOSE int fd = fd_open(dir_fd, ".", O_RDONLY, 0);
	return fd < 0 ? fd : fsync(fd) < 0 ? last_errno() : 0;
}

static int create_folder(const struct file_task *task, int dir_fd, const char *name, unsigned mode)
{
	if (mkdirat(dir_fd, name, FOLDER_MODE) < 0)
		return last_errno();

	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	int r = fd < 0 ? fd : file_task_assign(task, fd, mode);
	if (r < 0) {
		unlinkat(dir_fd, name, AT_REMOVEDIR);
		return r;
	}
	return file_task_sync(task, fd) ?: file_task_sync(task, dir_fd);
}

static int create_parent(const void *task, int dir_fd, const char *name)
{
	return create_folder(task, dir_fd, name, NOT_GIVEN);
}

int file_task_find(const struct file_task *task, const char *path, struct place_rules rules,
                   struct place *place)
{
	rules.make_folder = task->flags & FILE_MAKES_PARENTS ? create_parent : NULL;
	rules.context = task;
	return place_find(place, path, rules);
}

void file_task_finish(struct file_task *task, struct span fields)
{
	if (task->stream)
		stream_finish(TAKE_PTR(task->stream), fields);
}

void file_task_fail(struct file_task *task, int code, const char *verb)
{
	static const struct {
		int failure, code;
		const char *words;
	} causes[] = {
		{ FILE_NOT_REGULAR, EINVAL, "it is not a regular file" },
		{ FILE_NO_SUCH_OWNER, EINVAL,
		  "ids go up to 65535, and a server with one id has only 1000" },
		{ FILE_NO_METADATA, EINVAL, "its file system keeps no metadata" },
		{ FILE_SHRANK, EIO, "it shrank meanwhile" },
		{ FILE_TOO_MANY_NAMES, E2BIG,
		  "a listing sorts at most 250000 names at once; use a command" },
		{ FILE_TOO_DEEP, EINVAL,
		  "its folders are nested too deep: a listing takes 128, and a copy 512" },
		{ FILE_NO_PROCESS, EAGAIN,
		  "that takes a process, and the pids or memory limit leaves no room for one" },
		{ FILE_INTERRUPTED, EINTR, "the process that was doing it has been killed" },
		{ FILE_IS_ROOT, EINVAL, "it is the root" },
		{ FILE_NEEDS_FORCE, EEXIST, "it exists; give `force` to replace it" },
		{ PLACE_LURED, EACCES,
		  "it is behind a link whose owner may not do that; if you mean it, give its real "
		  "path" },
		{ -EBUSY, EPERM, "it is a mount point, or holds one" },
		{ -ENOTEMPTY, EINVAL, "a folder that is not empty is in the way" },
		{ -ETXTBSY, EPERM, "it is a program that is running; remove it first" },
	};
	AUTO_BUF struct buf fields = { 0 };
	const char *words = strerror(-code);
	struct error err;

	ARRAY_EACH(cause, causes) {
		if (cause->failure == code) {
			code = -cause->code;
			words = cause->words;
			break;
		}
	}
	error_format(&err, code, false, "cannot %s %.700s: %s", verb, task->path, words);
	field_add_error(&fields, &err);
	file_task_finish(task, buf_span(&fields));
}

void file_task_conclude(struct file_task *task, int code, const char *verb, const char *path)
{
	struct describer describer = { .bare = task->flags & FILE_BARE };
	AUTO_BUF struct buf entry = { 0 };

	if (code < 0 || (code = entry_add_path(&entry, &describer, path)) < 0)
		file_task_fail(task, code, verb);
	else
		file_task_finish(task, buf_span(&entry));
}

void file_stat(struct stream *stream, struct frame *request)
{
	struct file_task task;

	if (file_task_begin(&task, stream, request->body))
		file_task_conclude(&task, 0, "find", task.path);
}

static int make_folder(const struct file_task *task)
{
	AUTO_PLACE(place);
	struct stat st;
	int r = file_task_find(task, task->path, (struct place_rules){ true, PLACE_TO_CHANGE },
	                       &place);

	if (r < 0 || (r = create_folder(task, place.dir_fd, place.name, task->mode)) != -EEXIST)
		return r;
	if (fstatat(place.dir_fd, place.name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	    !S_ISDIR(st.st_mode))
		return -ENOTDIR;
	return task->flags & FILE_MAY_EXIST ? 0 : -EEXIST;
}

void folder_make(struct stream *stream, struct frame *request)
{
	struct file_task task;

	if (file_task_begin(&task, stream, request->body))
		file_task_conclude(&task, make_folder(&task), "create the folder", task.path);
}

static int change_file(const struct file_task *task)
{
	AUTO_PLACE(place);
	int r = file_task_find(task, task->path, (struct place_rules){ true, PLACE_TO_CHANGE },
	                       &place);
	AUTO_CLOSE int fd =
		r < 0 ? r
		      : fd_open(place.dir_fd, place.name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);

	if (fd < 0)
		return fd == -ENXIO ? FILE_NOT_REGULAR : fd;
	r = file_task_assign(task, fd, task->mode);
	/* A FIFO cannot be synced. */
	return r == 0 && fsync(fd) < 0 && errno != EINVAL ? last_errno() : r;
}

void file_change(struct stream *stream, struct frame *request)
{
	struct file_task task;

	if (file_task_begin(&task, stream, request->body))
		file_task_conclude(&task, change_file(&task), "change", task.path);
}

const struct request_route file_requests[] = {
	{ FRAME_READ_FILE, file_send },
	{ FRAME_WRITE_FILE, file_receive },
	{ FRAME_EXPORT, export_folder },
	{ FRAME_STAT, file_stat },
	{ FRAME_MAKE_FOLDER, folder_make },
	{ FRAME_MOVE, file_move },
	{ FRAME_REMOVE, file_remove },
	{ FRAME_LIST_FOLDER, folder_list },
	{ FRAME_WATCH, watch_folder },
	{ FRAME_WATCHER_CREATE, watcher_create },
	{ FRAME_WATCHER_POLL, watcher_poll },
	{ FRAME_WATCHER_REMOVE, watcher_remove },
	{ 0 },
};
