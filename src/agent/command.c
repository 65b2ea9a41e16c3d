/* The table of commands. Unless it is a job, one outlives the stream that started it. */
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "agent/children.h"
#include "agent/output.h"
#include "agent/requests.h"
#include "agent/sharing.h"
#include "agent/supervisor.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/loop.h"
#include "channel/modes.h"

/* How long the end of a command waits for others that hold its pipes, as `> >(tee log)` does. */
#define STRAGGLER_WAIT_MS 50

struct command {
	struct list link;
	pid_t pid;
	bool is_job;
	char *tag;
	struct buf description; /* fields, for a listing */
	struct stream *stream;
	struct output *output;
	struct supervisor supervisor; /* its pid is 0 for a sole command */
	struct child_watch child;
	struct timer straggler_wait;
	struct buf outcome;
};

static struct list commands = LIST_INIT(commands);

static void command_free(struct command *command)
{
	list_remove(&command->link);
	timer_stop(&command->straggler_wait);
	output_release(command->output);
	buf_done(&command->description);
	buf_done(&command->outcome);
	free(command->tag);
	free(command);
}

static void conclude(void *owner)
{
	struct command *command = owner;

	if (command->output)
		output_flush(command->output);
	if (command->stream)
		stream_finish(command->stream, buf_span(&command->outcome));
	command_free(command);
}

static void on_stragglers_late(struct timer *timer)
{
	conclude(CONTAINER_OF(timer, struct command, straggler_wait));
}

static uint64_t microseconds(struct timeval time)
{
	return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

static void on_exited(struct child_watch *watch, int status, const struct rusage *usage)
{
	struct command *command = CONTAINER_OF(watch, struct command, child);

	if (command->supervisor.pid) {
		/* A supervisor that was itself killed leaves the command running. */
		if (status != 0)
			kill(-command->pid, SIGKILL);
		status = supervisor_finish(&command->supervisor);
	}
	list_remove(&command->link);
	field_add_number(&command->outcome, FIELD_STATUS, (uint64_t)status);
	field_add_number(&command->outcome, FIELD_PEAK_MEMORY, (uint64_t)usage->ru_maxrss * KIB);
	field_add_number(&command->outcome, FIELD_CPU_US,
	                 microseconds(usage->ru_utime) + microseconds(usage->ru_stime));
	if (!command->output || output_await_end(command->output, conclude, command))
		conclude(command);
	else
		timer_start(&command->straggler_wait, STRAGGLER_WAIT_MS, on_stragglers_late);
}

static void on_drained(void *owner)
{
	struct command *command = owner;

	if (command->output)
		output_direct(command->output, command->stream);
}

static void on_lost(void *owner)
{
	struct command *command = owner;

	command->stream = NULL;
	if (command->is_job && supervisor_lives(&command->supervisor))
		supervisor_end_tree(&command->supervisor);
	on_drained(command);
}

static void on_stopped(struct supervisor *supervisor, int signal)
{
	struct command *command = CONTAINER_OF(supervisor, struct command, supervisor);
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, FIELD_SIGNAL, (uint64_t)signal);
	if (command->stream && !stream_congested(command->stream))
		stream_send(command->stream, FRAME_STOPPED, buf_span(&fields));
}

static int open_terminal(struct span fields, struct launch *launch, int *master_fd)
{
	struct winsize size = {
		.ws_row = (unsigned short)field_number(fields, FIELD_ROWS, 24),
		.ws_col = (unsigned short)field_number(fields, FIELD_COLUMNS, 80),
		.ws_ypixel = (unsigned short)(field_number(fields, FIELD_ROWS, 0) >> 16),
		.ws_xpixel = (unsigned short)(field_number(fields, FIELD_COLUMNS, 0) >> 16),
	};
	struct termios modes;
	int locked = 0;

	*master_fd = sharing_open_terminal();
	if (*master_fd < 0)
		return *master_fd;
	if (ioctl(*master_fd, TIOCSPTLCK, &locked) < 0 || ioctl(*master_fd, TIOCSWINSZ, &size) < 0)
		return last_errno();
	if (tcgetattr(*master_fd, &modes) == 0 && field_modes(fields, &modes))
		tcsetattr(*master_fd, TCSANOW, &modes);
	launch->terminal_fd = ioctl(*master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	return launch->terminal_fd < 0 ? last_errno()
	                               : user_adopt(&launch->user, launch->terminal_fd);
}

/* Adds what it opens to the request's descriptors, which are closed once the child has them. */
static int connect_stdio(struct command *command, struct frame *request, struct launch *launch,
                         int *master_fd)
{
	uint64_t flags = field_number(request->body, FIELD_FLAGS, 0);
	size_t passed = request->fds.count, used = 0;
	int r;

	if (passed <= 1 && !(flags & SPAWN_TERMINAL_ANY)) {
		launch->fds[0] = passed ? request->fds.items[0] : -1;
		r = output_new(&launch->user, &command->output, &launch->fds[1], &launch->fds[2]);
		fds_push(&request->fds, launch->fds[1]);
		fds_push(&request->fds, launch->fds[2]);
		return r;
	}
	r = flags & SPAWN_TERMINAL_ANY ? open_terminal(request->body, launch, master_fd) : 0;
	fds_push(&request->fds, launch->terminal_fd);
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (flags & (uint64_t)(SPAWN_TERMINAL_IN << fd))
			launch->fds[fd] = launch->terminal_fd;
		else if (used < passed)
			launch->fds[fd] = request->fds.items[used++];
	}
	return r;
}

static struct launch_result start(struct command *command, const struct launch *launch, bool sole)
{
	launch_mark_expendable(true);
	struct launch_result result =
		sole ? launch_run(launch)
		     : supervisor_start(&command->supervisor, launch, on_stopped);
	launch_mark_expendable(false);

	command->pid = result.pid;
	if (result.code == 0)
		child_watch_start(&command->child, sole ? result.pid : command->supervisor.pid,
		                  on_exited);
	return result;
}

static void describe(struct command *command, const struct launch *launch)
{
	struct buf *out = &command->description;

	field_add_number(out, FIELD_PID, (uint64_t)command->pid);
	field_add_text(out, FIELD_TAG, command->tag);
	field_add_text(out, FIELD_CWD, launch->cwd);
	/* Enough to recognise it by, and never more than a frame holds. */
	for (size_t i = 0; i < launch->argv.count && buf_len(out) < FRAME_BODY_MAX / 2; i++)
		field_add(out, FIELD_ARG, span_head(span_of(launch->argv.items[i]), 16 * KIB));
}

static void refuse(struct stream *stream, enum spawn_stage stage, const struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_error(&fields, err);
	field_add_number(&fields, FIELD_STAGE, stage);
	stream_finish(stream, buf_span(&fields));
}

static void command_spawn(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { refuse_frames, on_drained, on_lost };
	struct launch_result result = { .stage = STAGE_PREPARE };
	AUTO_LAUNCH struct launch launch;
	AUTO_BUF struct buf started = { 0 };
	AUTO_CLOSE int master_fd = -1;
	struct error err;

	if (launch_parse(&launch, request->body, &err) < 0) {
		refuse(stream, err.code == -ESRCH ? STAGE_USER : STAGE_PREPARE, &err);
		return;
	}
	uint64_t flags = field_number(request->body, FIELD_FLAGS, 0);
	struct command *command = NEW(struct command);
	command->is_job = launch.is_job = flags & SPAWN_JOB;
	launch.in_background = flags & SPAWN_BACKGROUND;
	result.code = connect_stdio(command, request, &launch, &master_fd);
	if (result.code == 0)
		result = start(command, &launch, flags & SPAWN_SOLE);
	if (result.code < 0) {
		launch_explain(&launch, result, &err);
		refuse(stream, result.stage, &err);
		command_free(command);
		return;
	}
	command->tag = field_text(request->body, FIELD_TAG);
	command->stream = stream;
	describe(command, &launch);
	list_append(&commands, &command->link);
	stream_bind(stream, &ops, command);

	field_add_number(&started, FIELD_PID, (uint64_t)command->pid);
	if (master_fd >= 0)
		stream_send_fd(stream, FRAME_STARTED, buf_span(&started), TAKE_FD(master_fd));
	else
		stream_send(stream, FRAME_STARTED, buf_span(&started));
	on_drained(command);
}

static struct command *find(struct span fields)
{
	uint64_t pid = field_number(fields, FIELD_PID, 0);
	struct span tag;
	bool by_tag = field_find(fields, FIELD_TAG, &tag);

	LIST_EACH(link, &commands) {
		struct command *command = CONTAINER_OF(link, struct command, link);

		if (by_tag ? command->tag && span_is(tag, command->tag)
		           : pid == (uint64_t)command->pid)
			return command;
	}
	return NULL;
}

static void command_signal(struct stream *stream, struct frame *request)
{
	struct command *command = find(request->body);
	int signal = (int)field_number(request->body, FIELD_SIGNAL, SIGKILL);
	uint64_t flags = field_number(request->body, FIELD_FLAGS, 0);

	if (!command) {
		stream_fail(stream, &(struct error){ -ENOENT, "no such command is running" });
		return;
	}
	if (signal == SIGKILL && command->supervisor.pid)
		supervisor_end_tree(&command->supervisor);
	else if (flags & SPAWN_JOB && command->supervisor.pid && (signal == 0 || signal == SIGCONT))
		supervisor_move(&command->supervisor, flags & SPAWN_BACKGROUND, signal == SIGCONT);
	else
		kill(-command->pid, signal);
	stream_finish(stream, SPAN(""));
}

static void command_list(struct stream *stream, struct frame *request)
{
	LIST_EACH(link, &commands)
		stream_send(stream, FRAME_ENTRY,
		            buf_span(&CONTAINER_OF(link, struct command, link)->description));
	stream_finish(stream, SPAN(""));
}

const struct request_route command_requests[] = {
	{ FRAME_SPAWN, command_spawn },
	{ FRAME_SIGNAL, command_signal },
	{ FRAME_LIST, command_list },
	{ 0 },
};
