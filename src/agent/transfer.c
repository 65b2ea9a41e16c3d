/* Reading and writing one file. */
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "agent/entry.h"
#include "agent/files.h"
#include "agent/requests.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/filesystem.h"
#include "base/limits.h"
#include "base/list.h"
#include "base/loop.h"
#include "base/text.h"

#define LANE_PIECE (256 * KIB)
#define FILE_MODE 0644
#define DRAFT_PREFIX ".hutch-upload-"

struct transfer {
	struct file_task task;
	struct place place;
	int fd;
	uint64_t left; /* to be sent, or to come on the lane; or UNLIMITED */
	struct watch lane;
	bool has_ended; /* on the channel, which may be ahead of the lane */

	/* An upload that has created its file removes it again, unless it is completed. */
	struct list creator_link;
	char created[NAME_MAX + 1];
	struct stat identity;
	off_t written;
};

static struct list creators = LIST_INIT(creators);

int files_open_regular(int dir_fd, const char *path, int flags, struct stat *st)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, path, flags | O_NONBLOCK, 0600);

	if (fd < 0)
		return fd == -ENXIO ? -EINVAL : fd;
	if (fstat(fd, st) < 0)
		return last_errno();
	if (!S_ISREG(st->st_mode))
		return S_ISDIR(st->st_mode) ? -EISDIR : -EINVAL;
	if ((flags & O_ACCMODE) != O_RDONLY && filesystem_is_virtual(fd))
		return -EINVAL;
	return TAKE_FD(fd);
}

int files_pump(int fd, struct stream *stream, uint64_t *left)
{
	static char bytes[FRAME_BODY_MAX];

	while (*left > 0) {
		if (stream_congested(stream))
			return 1;

		ssize_t len = read(fd, bytes, MIN(*left, sizeof(bytes)));
		if (len <= 0)
			return len < 0 ? last_errno() : 0;
		stream_send(stream, FRAME_DATA, (struct span){ bytes, (size_t)len });
		if (*left != UNLIMITED)
			*left -= (uint64_t)len;
	}
	return 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A retry may be over before the upload that it replaces is known to have failed. */
static void take_from_creator(const struct stat *file)
{
	LIST_EACH(link, &creators) {
		if (is_same_file(&CONTAINER_OF(link, struct transfer, creator_link)->identity,
		                 file))
			list_remove(link);
	}
}

/* Unless a guest has written to it meanwhile, or put another there. */
static void remove_created(struct transfer *transfer)
{
	struct stat there;

	if (transfer->creator_link.next &&
	    fstatat(transfer->place.dir_fd, transfer->created, &there, AT_SYMLINK_NOFOLLOW) == 0 &&
	    is_same_file(&transfer->identity, &there) && there.st_size == transfer->written)
		unlinkat(transfer->place.dir_fd, transfer->created, 0);
	list_remove(&transfer->creator_link);
}

static void transfer_free(void *owner)
{
	struct transfer *transfer = owner;

	remove_created(transfer);
	watch_close(&transfer->lane);
	fd_close(&transfer->fd);
	place_done(&transfer->place);
	free(transfer);
}

/* NULL if the request was refused. */
static struct transfer *transfer_new(struct stream *stream, struct span fields,
                                     const struct stream_ops *ops)
{
	AUTO_FREE struct transfer *transfer = NEW(struct transfer);

	if (!file_task_begin(&transfer->task, stream, fields))
		return NULL;
	transfer->fd = transfer->place.dir_fd = -1;
	stream_bind(stream, ops, transfer);
	return TAKE_PTR(transfer);
}

static int open_named(struct transfer *transfer, const char *name, int flags, struct stat *st)
{
	int fd = files_open_regular(transfer->place.dir_fd, name, flags | O_NOFOLLOW, st);

	transfer->fd = MAX(fd, -1);
	return fd == -EINVAL ? FILE_NOT_REGULAR : MIN(fd, 0);
}

static void end_download(struct transfer *transfer, int code)
{
	if (code < 0)
		file_task_fail(&transfer->task, code, "read");
	else
		file_task_finish(&transfer->task, SPAN(""));
	transfer_free(transfer);
}

static void send_more(void *owner)
{
	struct transfer *transfer = owner;
	int r = files_pump(transfer->fd, transfer->task.stream, &transfer->left);

	if (r == 0 && transfer->left > 0 && transfer->left != UNLIMITED)
		r = FILE_SHRANK;
	if (r <= 0)
		end_download(transfer, r);
}

static void on_lane_writable(struct watch *watch, uint32_t events)
{
	struct transfer *transfer = CONTAINER_OF(watch, struct transfer, lane);
	ssize_t len = sendfile(watch->fd, transfer->fd, NULL, MIN(transfer->left, LANE_BYTES_MIN));

	if (len < 0 && errno == EAGAIN)
		return;
	if (len <= 0)
		end_download(transfer, len < 0 ? last_errno() : FILE_SHRANK);
	else if ((transfer->left -= (uint64_t)len) == 0)
		end_download(transfer, 0);
}

/* No more is sent than there is now, so a file that keeps growing has an end too. */
static int choose_bytes(struct transfer *transfer, struct span request, uint64_t size,
                        struct buf *entry)
{
	uint64_t from = field_number(request, FILE_FROM, UNLIMITED);
	uint64_t last = field_number(request, FILE_LAST, UNLIMITED);
	uint64_t to = field_number(request, FILE_TO, UNLIMITED);

	transfer->left = size;
	if (last != UNLIMITED)
		from = size - MIN(last, size);
	if (from != UNLIMITED) {
		from = MIN(from, size);
		transfer->left = MAX(to < size ? to + 1 : size, from) - from;
		field_add_number(entry, FILE_FROM, from);
		if (lseek(transfer->fd, (off_t)from, SEEK_SET) < 0)
			return last_errno();
	}
	field_add_number(entry, FILE_LENGTH, transfer->left);
	return 0;
}

static int begin_download(struct transfer *transfer, struct frame *request)
{
	AUTO_BUF struct buf entry = { 0 };
	struct stat st = { 0 };
	int r = file_task_find(&transfer->task, transfer->task.path,
	                       (struct place_rules){ true, PLACE_TO_READ }, &transfer->place);

	if (r < 0 || (r = open_named(transfer, transfer->place.name, O_RDONLY, &st)) < 0)
		return r;
	place_done(&transfer->place);
	entry_add_stat(&entry, transfer->task.path, &st);
	transfer->left = UNLIMITED;
	if (!filesystem_is_virtual(transfer->fd))
		r = choose_bytes(transfer, request->body, (uint64_t)st.st_size, &entry);
	if (request->fds.count > 0 && transfer->left >= LANE_BYTES_MIN &&
	    transfer->left != UNLIMITED) {
		field_add_number(&entry, FIELD_FLAGS, FILE_ON_LANE);
		watch_start(&transfer->lane, fds_shift(&request->fds), EPOLLOUT, on_lane_writable);
	}
	if (r == 0)
		stream_send(transfer->task.stream, FRAME_ENTRY, buf_span(&entry));
	return r;
}

void file_send(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { refuse_frames, send_more, transfer_free };
	struct transfer *transfer = transfer_new(stream, request->body, &ops);

	if (!transfer)
		return;
	int r = begin_download(transfer, request);
	if (r < 0)
		end_download(transfer, r);
	else if (!watch_active(&transfer->lane))
		send_more(transfer);
}

static int create_named(struct transfer *transfer, const char *name, unsigned mode)
{
	int r = open_named(transfer, name, O_WRONLY | O_CREAT | O_EXCL, &transfer->identity);

	if (r < 0)
		return r;
	snprintf(transfer->created, sizeof(transfer->created), "%s", name);
	list_append(&creators, &transfer->creator_link);
	return file_task_assign(&transfer->task, transfer->fd, mode);
}

/* It is emptied last, once it is known to be a plain file and nothing else has failed. */
static int open_in_place(struct transfer *transfer, struct span request)
{
	AUTO_STRV struct strv metadata = { 0 };
	struct stat st = { 0 };
	int r = create_named(transfer, transfer->place.name, FILE_MODE);

	if (r == -EEXIST && (r = open_named(transfer, transfer->place.name, O_WRONLY, &st)) == 0) {
		take_from_creator(&st);
		r = file_task_assign(&transfer->task, transfer->fd, NOT_GIVEN);
	}
	field_list(request, FILE_METADATA, &metadata);
	if (r == 0 && (r = metadata_replace(transfer->fd, &metadata)) == -ENOTSUP)
		return FILE_NO_METADATA;
	return r == 0 && st.st_size > 0 && ftruncate(transfer->fd, 0) < 0 ? last_errno() : r;
}

/* A file that is replaced passes on the owner and mode that the request does not give. */
static int open_draft(struct transfer *transfer)
{
	struct file_task *task = &transfer->task;
	struct stat old = { .st_uid = NOT_GIVEN, .st_gid = NOT_GIVEN, .st_mode = FILE_MODE };
	char name[sizeof(DRAFT_PREFIX) + 16] = DRAFT_PREFIX;

	if (fstatat(transfer->place.dir_fd, transfer->place.name, &old, AT_SYMLINK_NOFOLLOW) == 0) {
		if (!S_ISREG(old.st_mode))
			return S_ISDIR(old.st_mode) ? -EISDIR : FILE_NOT_REGULAR;
		if (!(task->flags & FILE_MAY_EXIST))
			return FILE_NEEDS_FORCE;
	}
	task->uid = task->uid == NOT_GIVEN ? old.st_uid : task->uid;
	task->gid = task->gid == NOT_GIVEN ? old.st_gid : task->gid;
	text_random(name + strlen(name), sizeof(name) - strlen(name), ALPHABET_ID);
	return create_named(transfer, name,
	                    task->mode == NOT_GIVEN ? old.st_mode & ACCESSPERMS : task->mode);
}

static int publish_draft(const struct transfer *transfer)
{
	const struct place *place = &transfer->place;
	unsigned flags = transfer->task.flags & FILE_MAY_EXIST ? 0 : RENAME_NOREPLACE;

	if (fsync(transfer->fd) < 0 ||
	    renameat2(place->dir_fd, transfer->created, place->dir_fd, place->name, flags) < 0)
		return errno == EEXIST ? FILE_NEEDS_FORCE : last_errno();
	return file_task_sync(&transfer->task, place->dir_fd);
}

static void end_upload(struct transfer *transfer, int code)
{
	AUTO_BUF struct buf entry = { 0 };
	struct stat st = { 0 };

	if (code == 0 && transfer->task.flags & FILE_DURABLE)
		code = publish_draft(transfer);
	if (code == 0 && fstat(transfer->fd, &st) < 0)
		code = last_errno();
	if (code < 0) {
		file_task_fail(&transfer->task, code, "write");
	} else {
		list_remove(&transfer->creator_link);
		entry_add_stat(&entry, transfer->task.path, &st);
		file_task_finish(&transfer->task, buf_span(&entry));
	}
	transfer_free(transfer);
}

static void take_bytes(struct transfer *transfer, struct span bytes)
{
	int r = fd_write_all(transfer->fd, bytes);

	transfer->written += (off_t)bytes.len;
	/* The part that fitted is of no use, and would keep the disk full. */
	if ((r == -EFBIG || r == -ENOSPC || r == -EDQUOT) && ftruncate(transfer->fd, 0) == 0)
		transfer->written = 0;
	if (r < 0 || (transfer->has_ended && !watch_active(&transfer->lane)))
		end_upload(transfer, r);
}

static int on_upload_frame(void *owner, struct frame *frame)
{
	struct transfer *transfer = owner;

	if (frame->type != FRAME_DATA && frame->type != FRAME_END)
		return -EPROTO;
	transfer->has_ended = frame->type == FRAME_END;
	take_bytes(transfer, transfer->has_ended ? SPAN("") : frame->body);
	return 0;
}

static void on_lane_readable(struct watch *watch, uint32_t events)
{
	struct transfer *transfer = CONTAINER_OF(watch, struct transfer, lane);
	AUTO_FREE char *bytes = xresize(NULL, LANE_PIECE, 1);
	ssize_t len = read(watch->fd, bytes, MIN(transfer->left, LANE_PIECE));

	if (len < 0 && errno == EAGAIN)
		return;
	if (len <= 0) {
		end_upload(transfer, -ECONNABORTED);
		return;
	}
	if ((transfer->left -= (uint64_t)len) == 0)
		watch_close(watch);
	take_bytes(transfer, (struct span){ bytes, (size_t)len });
}

void file_receive(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { on_upload_frame, NULL, transfer_free };
	struct transfer *transfer = transfer_new(stream, request->body, &ops);

	if (!transfer)
		return;
	int r = file_task_find(&transfer->task, transfer->task.path,
	                       (struct place_rules){ true, PLACE_TO_CHANGE }, &transfer->place);
	if (r == 0)
		r = transfer->task.flags & FILE_DURABLE ? open_draft(transfer)
		                                        : open_in_place(transfer, request->body);
	transfer->left = field_number(request->body, FILE_LENGTH, 0);
	if (r < 0)
		end_upload(transfer, r);
	else if (request->fds.count > 0)
		watch_start(&transfer->lane, fds_shift(&request->fds), EPOLLIN, on_lane_readable);
}
