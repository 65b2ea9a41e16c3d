#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "share/server/server.h"

struct task {
	struct file_server *server;
	const struct share_request *request;
	struct span data;
	struct spot spot;
	struct answer answer;
	int stranger; /* the error, if the server cannot act as the one who asks */
};

static int describe(struct task *task)
{
	return spot_stat(task->spot.fd, task->spot.name, &task->answer.head.attr);
}

static int on_stat(struct task *task)
{
	return spot_check(&task->spot, task->request, &task->answer.head.attr);
}

/* These files are the host's, where such a program would give its owner's rights to anyone. */
static bool is_setid(mode_t mode)
{
	return mode & (S_ISUID | S_ISGID);
}

static int resize(const struct spot *spot, uint64_t size)
{
	const struct share_request request = { .open_flags = O_WRONLY };
	AUTO_CLOSE int fd = -1;

	if (*spot->name && (fd = spot_open(spot, &request, &(struct share_attr){ 0 })) < 0)
		return fd;
	return sys_result(ftruncate(*spot->name ? fd : spot->fd, (off_t)size));
}

static int change_mode(const struct spot *spot, mode_t mode)
{
	if (!is_setid(mode))
		return sys_result(
			*spot->name ? fchmodat(spot->fd, spot->name, mode, AT_SYMLINK_NOFOLLOW)
				    : fchmod(spot->fd, mode));
	/* Only on a folder, which must still be one when it is changed. */
	AUTO_CLOSE int fd = fd_open(spot->fd, spot->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	return fd < 0 ? -EPERM : sys_result(fchmod(fd, mode));
}

static int on_change(struct task *task)
{
	const struct share_request *request = task->request;
	const struct timespec times[2] = { { request->times[0].sec, request->times[0].nsec },
		                           { request->times[1].sec, request->times[1].nsec } };
	const char *name = task->spot.name;
	int fd = task->spot.fd, r = on_stat(task);

	if (r == 0 && request->flags & (FATTR_UID | FATTR_GID))
		r = sys_result(fchownat(fd, name,
		                        request->flags & FATTR_UID ? request->owner.uid : -1U,
		                        request->flags & FATTR_GID ? request->owner.gid : -1U,
		                        AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
	if (r == 0 && request->flags & FATTR_MODE)
		r = change_mode(&task->spot, request->mode & ALLPERMS);
	if (r == 0 && request->flags & FATTR_SIZE)
		r = resize(&task->spot, request->size);
	if (r == 0 && request->flags & (FATTR_ATIME | FATTR_MTIME))
		r = sys_result(*name ? utimensat(fd, name, times, AT_SYMLINK_NOFOLLOW)
		                     : futimens(fd, times));
	return r < 0 ? r : describe(task);
}

static int on_access(struct task *task)
{
	int r = on_stat(task);

	return r < 0 ? r
	             : SYS(faccessat2, task->spot.fd, task->spot.name, task->request->mode,
	                   AT_EACCESS | AT_SYMLINK_NOFOLLOW);
}

static int on_read_link(struct task *task)
{
	struct buf *out = &task->answer.data;
	int len = SYS(readlinkat, task->spot.fd, task->spot.name, buf_reserve(out, PATH_MAX),
	              PATH_MAX - 1);

	buf_commit(out, (size_t)MAX(len, 0));
	return len;
}

static int on_statfs(struct task *task)
{
	AUTO_CLOSE int fd = fd_open(task->spot.fd, task->spot.name, O_PATH | O_NOFOLLOW, 0);
	struct statfs fs;

	if (fd < 0 || fstatfs(fd, &fs) < 0)
		return last_errno();

	const struct fuse_kstatfs figures = {
		.blocks = fs.f_blocks,
		.bfree = fs.f_bfree,
		.bavail = fs.f_bavail,
		.files = fs.f_files,
		.ffree = fs.f_ffree,
		.bsize = (uint32_t)fs.f_bsize,
		.frsize = (uint32_t)fs.f_frsize,
		.namelen = NAME_MAX,
	};
	buf_add(&task->answer.data, SPAN_OF_OBJECT(figures));
	return 0;
}

static int on_list(struct task *task)
{
	return listing_list(&task->spot, &task->answer.data);
}

static int on_compare(struct task *task)
{
	return listing_compare(task->server, task->data, &task->answer.data);
}

static int on_sync_folder(struct task *task)
{
	AUTO_CLOSE int fd =
		fd_open(task->spot.fd, task->spot.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);

	return fd < 0 ? fd : sys_result(fsync(fd));
}

static int on_make(struct task *task)
{
	const struct spot *spot = &task->spot;
	mode_t mode = task->request->mode & (S_IFMT | ALLPERMS);
	AUTO_FREE char *target = span_dup(task->data);
	int r = task->stranger;

	if (r < 0)
		return r;
	if (S_ISDIR(mode))
		r = sys_result(mkdirat(spot->fd, spot->name, mode & ALLPERMS));
	else if (S_ISLNK(mode))
		r = sys_result(symlinkat(target, spot->fd, spot->name));
	else if ((S_ISREG(mode) || S_ISFIFO(mode) || S_ISSOCK(mode)) && !is_setid(mode))
		r = sys_result(mknodat(spot->fd, spot->name, mode, 0));
	else
		r = -EPERM;
	return r < 0 ? r : describe(task);
}

static int find_second(struct task *task, struct spot *out)
{
	return share_path_is_valid(task->data) ? spot_find(task->server, task->data, out) : -EINVAL;
}

static int on_link(struct task *task)
{
	AUTO_SPOT struct spot to = SPOT_NONE;
	int r = find_second(task, &to);

	if (r == 0)
		r = on_stat(task);
	if (r == 0)
		r = sys_result(linkat(task->spot.fd, task->spot.name, to.fd, to.name, 0));
	return r < 0 ? r : describe(task);
}

static int on_rename(struct task *task)
{
	AUTO_SPOT struct spot to = SPOT_NONE;
	unsigned flags = task->request->flags;
	int r = flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE) ? -EINVAL : find_second(task, &to);

	return r < 0 ? r : SYS(renameat2, task->spot.fd, task->spot.name, to.fd, to.name, flags);
}

static int on_remove(struct task *task)
{
	return SYS(unlinkat, task->spot.fd, task->spot.name, task->request->flags & AT_REMOVEDIR);
}

static int on_read(struct task *task)
{
	struct buf *out = &task->answer.data;
	size_t size = task->request->size;

	if (size > SHARE_DATA_MAX)
		return -EINVAL;
	int len = sys_result(pread(task->spot.fd, buf_reserve(out, size + 1), size,
	                           (off_t)task->request->offset));
	buf_commit(out, (size_t)MAX(len, 0));
	return len;
}

static int on_open(struct task *task)
{
	if (task->request->size > 0)
		on_read(task);
	return 0;
}

static int on_write(struct task *task)
{
	const struct iovec part = { (char *)task->data.data, task->data.len };

	return sys_result(pwritev2(task->spot.fd, &part, 1, (off_t)task->request->offset,
	                           (int)(task->request->flags & RWF_APPEND)));
}

static int on_sync(struct task *task)
{
	return sys_result(task->request->flags ? fdatasync(task->spot.fd) : fsync(task->spot.fd));
}

static int on_allocate(struct task *task)
{
	const struct share_request *request = task->request;

	return sys_result(fallocate(task->spot.fd, (int)request->flags, (off_t)request->offset,
	                            (off_t)request->size));
}

enum subject {
	OF_PATH,
	OF_EITHER,
	OF_FILE
};

static const struct {
	int (*run)(struct task *task);
	enum subject subject;
} operations[SHARE_OP_COUNT] = {
	[SHARE_STAT] = { on_stat, OF_EITHER },
	[SHARE_CHANGE] = { on_change, OF_EITHER },
	[SHARE_ACCESS] = { on_access },
	[SHARE_READ_LINK] = { on_read_link },
	[SHARE_STATFS] = { on_statfs },
	[SHARE_LIST] = { on_list },
	[SHARE_COMPARE] = { on_compare },
	[SHARE_SYNC_FOLDER] = { on_sync_folder },
	[SHARE_MAKE] = { on_make },
	[SHARE_LINK] = { on_link },
	[SHARE_RENAME] = { on_rename },
	[SHARE_REMOVE] = { on_remove },
	[SHARE_OPEN] = { on_open, OF_FILE },
	[SHARE_READ] = { on_read, OF_FILE },
	[SHARE_WRITE] = { on_write, OF_FILE },
	[SHARE_SYNC] = { on_sync, OF_FILE },
	[SHARE_ALLOCATE] = { on_allocate, OF_FILE },
};

static int *find_file(const struct file_server *server, uint32_t handle)
{
	return handle > 0 && handle <= server->file_count && server->files[handle - 1] >= 0
	               ? &server->files[handle - 1]
	               : NULL;
}

/* A handle that is free, or 0. */
static uint32_t free_handle(struct file_server *server)
{
	for (uint32_t i = 0; i < server->file_count; i++)
		if (server->files[i] < 0)
			return i + 1;
	if (server->file_count == SHARE_HANDLES_MAX)
		return 0;
	APPEND(server->files, server->file_count) = -1;
	return (uint32_t)server->file_count;
}

/* Turns the task's spot from a name into the file that has it. */
static int open_file(struct task *task, struct span path)
{
	const struct share_request *request = task->request;
	uint32_t handle = request->keeps ? free_handle(task->server) : 0;
	int r = request->keeps && !handle ? -ENFILE : 0;

	if (r == 0 && request->open_flags & O_CREAT)
		r = is_setid(request->mode) ? -EPERM : task->stranger;
	int fd = r < 0 ? r : spot_open(&task->spot, request, &task->answer.head.attr);
	if (fd < 0)
		return fd == -EMFILE ? -ENFILE : fd;
	if (request->pins)
		pin_add(task->server, path, request->stamp, fd);
	spot_done(&task->spot);
	task->spot = (struct spot){ .fd = fd, .is_borrowed = handle != 0 };
	task->answer.head.handle = handle;
	if (handle)
		task->server->files[handle - 1] = fd;
	return 0;
}

static int find_subject(struct task *task, struct span path)
{
	enum subject subject = operations[task->request->op].subject;
	const int *file = find_file(task->server, task->request->handle);

	if (task->request->handle) {
		if (!file || subject == OF_PATH)
			return -EBADF;
		task->spot = (struct spot){ .fd = *file, .is_borrowed = true };
		return 0;
	}
	int pinned = task->request->op == SHARE_READ
	                     ? pin_find(task->server, path, task->request->stamp)
	                     : -1;
	if (pinned >= 0) {
		task->spot = (struct spot){ .fd = pinned, .is_borrowed = true };
		return 0;
	}
	int r = spot_find(task->server, path, &task->spot);
	return r == 0 && subject == OF_FILE ? open_file(task, path) : r;
}

bool file_server_answer(struct file_server *server, const struct share_call *call,
                        struct answer *out)
{
	struct task task = { server, &call->head, call->data, SPOT_NONE };

	if (call->head.op == SHARE_CLOSE) {
		fd_close(find_file(server, call->head.handle) ?: &(int){ -1 });
		return false;
	}
	task.stranger = file_server_become(server, call->head.uid, call->head.gid);

	int r = find_subject(&task, call->path);
	if (r == 0)
		r = operations[call->head.op].run(&task);
	spot_done(&task.spot);
	if (r < 0) {
		buf_done(&task.answer.data);
		task.answer.head.attr = (struct share_attr){ 0 };
	}
	task.answer.head.result = r;
	task.answer.head.data_len = (uint32_t)buf_len(&task.answer.data);
	*out = task.answer;
	return true;
}
