/*
 * What the requests about files share. Their paths are ones that a guest may have laid traps in.
 * The user decides a path's home and a new file's owner, not what may be accessed.
 */
#pragma once

#include <sys/stat.h>

#include "agent/place.h"
#include "agent/user.h"
#include "channel/channel.h"
#include "channel/file_protocol.h"

/* How long a listing or a scan may keep the loop before it lets other work in. */
#define FILE_TURN_US 2000
#define NOT_GIVEN ((unsigned)-1)

struct file_task {
	struct stream *stream; /* NULL once it is finished or lost */
	struct user user;
	char path[PATH_MAX]; /* absolute and clean */
	unsigned flags;
	unsigned uid, gid, mode; /* each may be NOT_GIVEN */
};

/* False if it has refused the request. */
bool file_task_begin(struct file_task *task, struct stream *stream, struct span fields);
/* Reads another of the request's paths. */
int file_task_path(const struct file_task *task, struct span fields, uint8_t tag,
                   char out[PATH_MAX], struct error *err);
/* Finds its path, creating the parents if the request says so. */
int file_task_find(const struct file_task *task, const char *path, struct place_rules rules,
                   struct place *place);
/* Gives an open file the owner that the request names, and a mode unless that is NOT_GIVEN. */
int file_task_assign(const struct file_task *task, int fd, unsigned mode);
/* Makes a change to a folder durable, if the request says so. */
int file_task_sync(const struct file_task *task, int dir_fd);

/* These finish the stream, if there still is one. The words are "cannot VERB PATH: CAUSE". */
void file_task_fail(struct file_task *task, int code, const char *verb);
void file_task_finish(struct file_task *task, struct span fields);
/* With the entry of `path`, unless `code` is a failure. */
void file_task_conclude(struct file_task *task, int code, const char *verb, const char *path);

/* Causes that errno has no words for. file_task_fail() gives them theirs. */
enum file_failure {
	FILE_NOT_REGULAR = -1001,
	FILE_NO_SUCH_OWNER = -1002,
	FILE_NO_METADATA = -1003,
	FILE_SHRANK = -1004,
	FILE_TOO_MANY_NAMES = -1005,
	FILE_TOO_DEEP = -1006,
	FILE_NO_PROCESS = -1007,
	FILE_INTERRUPTED = -1008,
	FILE_IS_ROOT = -1009,
	FILE_NEEDS_FORCE = -1010,
};

/*
 * Opens a regular file, without waiting on a FIFO. Nothing in /proc is opened for writing.
 * -EINVAL for anything else but a folder.
 */
int files_open_regular(int dir_fd, const char *path, int flags, struct stat *st);
/* Sends DATA until the stream is congested (1), or the file or *left runs out (0), or it fails. */
int files_pump(int fd, struct stream *stream, uint64_t *left);

typedef void file_handler(struct stream *stream, struct frame *request);

file_handler file_send, file_receive;                                    /* transfer.c */
file_handler folder_list;                                                /* listing.c */
file_handler file_remove, file_move, root_weigh, root_empty;             /* errands.c */
file_handler watch_folder, watcher_create, watcher_poll, watcher_remove; /* watchers.c */
file_handler file_stat, folder_make, file_change;
