/*
 * Requests that may walk a whole tree. What one system call cannot do is left to a fork, so that
 * the loop goes on. An errand whose client has left is still completed.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/children.h"
#include "agent/files.h"
#include "agent/relocate.h"
#include "agent/requests.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"

/* A guest may be at work in a tree that is being removed. */
#define REMOVAL_TRIES 8

struct errand {
	struct file_task task;
	struct place from, to;
	char destination[PATH_MAX]; /* of a move */
	const char *verb;
	struct child_watch child;
	int64_t *outcome; /* shared with the fork: a size, or a failure */
};

static void on_lost(void *owner)
{
	((struct errand *)owner)->task.stream = NULL;
}

/* NULL if the request was refused. */
static struct errand *errand_new(struct stream *stream, struct span fields, const char *verb)
{
	static const struct stream_ops ops = { refuse_frames, NULL, on_lost };
	AUTO_FREE struct errand *errand = NEW(struct errand);

	if (!file_task_begin(&errand->task, stream, fields))
		return NULL;
	errand->from.dir_fd = errand->to.dir_fd = -1;
	errand->verb = verb;
	stream_bind(stream, &ops, errand);
	return TAKE_PTR(errand);
}

static void conclude(struct errand *errand, int64_t outcome)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_SIZE, (uint64_t)outcome);
	if (outcome < 0 || *errand->destination)
		file_task_conclude(&errand->task, (int)MIN(outcome, 0), errand->verb,
		                   errand->destination);
	else
		file_task_finish(&errand->task, buf_span(&fields));
	if (errand->outcome)
		munmap(errand->outcome, sizeof(*errand->outcome));
	place_done(&errand->from);
	place_done(&errand->to);
	free(errand);
}

static void on_exit_of_fork(struct child_watch *child, int status, const struct rusage *usage)
{
	struct errand *errand = CONTAINER_OF(child, struct errand, child);

	conclude(errand, status == 0 ? *errand->outcome : FILE_INTERRUPTED);
}

static void send_off(struct errand *errand, int64_t (*work)(const struct errand *errand))
{
	void *shared = mmap(NULL, sizeof(*errand->outcome), PROT_READ | PROT_WRITE,
	                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pid = shared == MAP_FAILED ? -1 : fork();

	errand->outcome = shared == MAP_FAILED ? NULL : shared;
	if (pid < 0) {
		conclude(errand, FILE_NO_PROCESS);
	} else if (pid > 0) {
		child_watch_start(&errand->child, pid, on_exit_of_fork);
	} else {
		fd_close_others(AGENT_FD, (int[]){ errand->from.dir_fd, errand->to.dir_fd }, 2);
		*errand->outcome = work(errand);
		_exit(0);
	}
}

static int64_t remove_tree(const struct errand *errand)
{
	int r = -ENOENT;

	for (int i = 0; i < REMOVAL_TRIES && (r == -ENOENT || r == -ENOTEMPTY); i++)
		r = tree_remove(errand->from.dir_fd, errand->from.name);
	return r < 0 ? r : file_task_sync(&errand->task, errand->from.dir_fd);
}

static int remove_at_once(struct errand *errand)
{
	struct place *place = &errand->from;
	struct stat st;
	int r = place_find(place, errand->task.path,
	                   (struct place_rules){ false, PLACE_TO_CHANGE });

	if (r < 0)
		return r;
	if (strcmp(place->real, "/") == 0)
		return FILE_IS_ROOT;
	if (fstatat(place->dir_fd, place->name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
	    unlinkat(place->dir_fd, place->name, S_ISDIR(st.st_mode) ? AT_REMOVEDIR : 0) < 0)
		return last_errno();
	return file_task_sync(&errand->task, place->dir_fd);
}

void file_remove(struct stream *stream, struct frame *request)
{
	struct errand *errand = errand_new(stream, request->body, "remove");

	if (!errand)
		return;
	int r = remove_at_once(errand);
	if (r == -ENOTEMPTY)
		send_off(errand, remove_tree);
	else
		conclude(errand, r == -ENOENT && errand->task.flags & FILE_MAY_BE_GONE ? 0 : r);
}

static int64_t move_by_copying(const struct errand *errand)
{
	return relocate(&errand->from, &errand->to);
}

static int move_at_once(struct errand *errand)
{
	struct place *from = &errand->from, *to = &errand->to;
	const struct place_rules rules = { false, PLACE_TO_CHANGE };
	struct stat st;
	int r = place_find(from, errand->task.path, rules);

	/* Before any parent of the destination is made for nothing. */
	if (r == 0 && fstatat(from->dir_fd, from->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		r = last_errno();
	if (r < 0 || (r = file_task_find(&errand->task, errand->destination, rules, to)) < 0)
		return r;
	if (strcmp(from->real, "/") == 0)
		return FILE_IS_ROOT;
	if (renameat(from->dir_fd, from->name, to->dir_fd, to->name) == 0)
		return 0;
	if (errno == EXDEV && path_within(to->real, from->real))
		return -EBUSY;
	return errno == EEXIST ? -ENOTEMPTY : last_errno();
}

void file_move(struct stream *stream, struct frame *request)
{
	struct errand *errand = errand_new(stream, request->body, "move");
	struct error err;

	if (!errand)
		return;
	if (file_task_path(&errand->task, request->body, FILE_DESTINATION, errand->destination,
	                   &err) < 0) {
		stream_fail(TAKE_PTR(errand->task.stream), &err);
		conclude(errand, err.code);
		return;
	}
	int r = move_at_once(errand);
	if (r == -EXDEV)
		send_off(errand, move_by_copying);
	else
		conclude(errand, r);
}

static int64_t weigh_root(const struct errand *errand)
{
	return (int64_t)MIN(tree_measure(AT_FDCWD, "/"), INT64_MAX);
}

void root_weigh(struct stream *stream, struct frame *request)
{
	struct errand *errand = errand_new(stream, request->body, "weigh");

	if (errand)
		send_off(errand, weigh_root);
}

static int64_t empty_root(const struct errand *errand)
{
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, "/");
	int r = dir ? 0 : last_errno();

	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));)
		r = tree_remove(dirfd(dir), entry->d_name);
	return r;
}

void root_empty(struct stream *stream, struct frame *request)
{
	struct errand *errand = errand_new(stream, request->body, "empty");

	if (errand)
		send_off(errand, empty_root);
}
