#include "agent/kernel.h"

#include <unistd.h>

#include "agent/children.h"
#include "agent/output.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/loop.h"
#include "channel/cells.h"

#define WARM_WAIT_MS 20000
#define EXIT_WAIT_MS 1000
#define LAST_READS_MAX 8
#define INTERRUPT_AGAIN_MS 500

struct kernel {
	const struct kernel_ops *ops;
	void *owner;
	struct watch socket;
	struct buf out;
	struct fds out_fds;
	struct output *output;
	struct stream *stream;
	struct child_watch child;
	struct timer deadline, interrupt;
	pid_t pid;                /* 0 until it is known, and once it has been reaped */
	uint8_t line_kind;        /* the first byte of a line that has not ended yet, or 0 */
	struct strv env, changed; /* what it should have, and those of them that it lacks */
	bool ready, busy, begun, is_stale;
};

static void update_interest(struct kernel *kernel)
{
	bool congested = kernel->stream && stream_congested(kernel->stream);

	watch_set(&kernel->socket,
	          (congested ? 0 : EPOLLIN) | (buf_len(&kernel->out) > 0 ? EPOLLOUT : 0));
}

static void send_pending(struct kernel *kernel)
{
	if (buf_len(&kernel->out) > 0 && watch_active(&kernel->socket)) {
		ssize_t sent = socket_send(kernel->socket.fd, buf_span(&kernel->out),
		                           &kernel->out_fds, MSG_DONTWAIT);
		if (sent != -EAGAIN) {
			fds_done(&kernel->out_fds);
			buf_consume(&kernel->out, sent < 0 ? SIZE_MAX : (size_t)sent);
		}
	}
	update_interest(kernel);
}

static ssize_t receive(struct kernel *kernel);

static void report_death(struct kernel *kernel, int status)
{
	output_flush(kernel->output);
	kernel->ops->died(kernel->owner, status);
}

static void on_exited(struct child_watch *watch, int status, const struct rusage *usage)
{
	struct kernel *kernel = CONTAINER_OF(watch, struct kernel, child);

	kill(-TAKE(kernel->pid, 0), SIGKILL);
	/* Its last words may still be in the socket. */
	for (int i = 0; i < LAST_READS_MAX && watch_active(&kernel->socket) && kernel->busy; i++)
		if (receive(kernel) <= 0)
			break;
	report_death(kernel, status);
}

static void on_deadline(struct timer *timer)
{
	report_death(CONTAINER_OF(timer, struct kernel, deadline), SIGKILL);
}

static void adopt(struct kernel *kernel, pid_t pid)
{
	kernel->pid = pid;
	child_watch_start(&kernel->child, pid, on_exited);
}

/* A kernel that is exiting closes its socket first, so its status gets a moment to arrive. */
static void give_up(struct kernel *kernel)
{
	watch_close(&kernel->socket);
	timer_start(&kernel->deadline, kernel->pid ? EXIT_WAIT_MS : 0, on_deadline);
}

static bool on_ready(struct kernel *kernel, pid_t sender)
{
	if (kernel->ready || sender <= 1)
		return false;
	if (!kernel->pid)
		adopt(kernel, sender);
	kernel->ready = true;
	timer_stop(&kernel->deadline);
	kernel->ops->ready(kernel->owner);
	return true;
}

/* The owner may start the next cell from here, but frees a kernel only once it has died. */
static bool handle_piece(struct kernel *kernel, struct span piece, pid_t sender)
{
	bool ends_line = span_ends_with(piece, "\n");
	uint8_t kind = kernel->line_kind ?: piece.data[0];

	if (kind != 'H' && (!kernel->busy || (kind != '{' && kind != 'D')))
		return false;
	/* What it printed before this line is in the pipes by now, and goes first. */
	if (!kernel->line_kind)
		output_flush(kernel->output);
	kernel->line_kind = ends_line ? '\0' : kind;
	if (kind == '{') {
		kernel->begun = true;
		if (kernel->stream)
			stream_send(kernel->stream, FRAME_EVENT, piece);
	} else if (ends_line && kind == 'H') {
		return on_ready(kernel, sender);
	} else if (ends_line) {
		kernel->busy = false;
		timer_stop(&kernel->interrupt);
		kernel->ops->cell_done(kernel->owner);
	}
	return true;
}

/* Returns how many bytes it has dealt with, or a negative errno. */
static ssize_t receive(struct kernel *kernel)
{
	static char bytes[FRAME_BODY_MAX];
	pid_t sender = 0;
	ssize_t len = socket_receive(kernel->socket.fd, bytes, sizeof(bytes), NULL, &sender,
	                             MSG_DONTWAIT);

	if (len <= 0)
		return len == -EAGAIN ? 0 : -EPIPE;
	for (struct span rest = { bytes, (size_t)len }, piece; rest.len > 0;) {
		span_take(&rest, MIN(span_find(rest, SPAN("\n")), rest.len - 1) + 1, &piece);
		if (!handle_piece(kernel, piece, sender))
			return -EPROTO;
	}
	return len;
}

static void on_socket(struct watch *watch, uint32_t events)
{
	struct kernel *kernel = CONTAINER_OF(watch, struct kernel, socket);

	if (events & ~(uint32_t)EPOLLOUT && receive(kernel) < 0)
		give_up(kernel);
	else
		send_pending(kernel);
}

static void queue_message(struct kernel *kernel, struct span message)
{
	buf_format(&kernel->out, "%zu\n", message.len);
	buf_add(&kernel->out, message);
	send_pending(kernel);
}

static void queue_settings(struct kernel *kernel, const struct launch *launch)
{
	const struct creds *creds = &launch->user.creds;
	AUTO_BUF struct buf settings = { 0 };

	buf_format(&settings, "%u %u", creds->uid, creds->gid);
	for (size_t i = 0; i < creds->group_count; i++)
		buf_format(&settings, " %u", creds->groups[i]);
	buf_format(&settings, "%c%s%c", '\0', launch->cwd, '\0');
	for (size_t i = 0; i < launch->env.count; i++)
		buf_format(&settings, "%s%c", launch->env.items[i], '\0');
	queue_message(kernel, buf_span(&settings));
}

static int connect_kernel(struct kernel *kernel, struct launch *launch, int *theirs)
{
	int ours, r = socket_pair(SOCK_STREAM, &ours, theirs);

	if (r < 0)
		return r;
	watch_start(&kernel->socket, ours, EPOLLIN, on_socket);
	if (setsockopt(ours, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) < 0)
		return last_errno();
	r = output_new(&launch->user, &kernel->output, &launch->fds[1], &launch->fds[2]);
	fds_push(&kernel->out_fds, launch->fds[1]);
	fds_push(&kernel->out_fds, launch->fds[2]);
	launch->fds[3] = *theirs;
	return r;
}

int kernel_new(struct launch *launch, int *warm_fd, const struct kernel_ops *ops, void *owner,
               struct kernel **out, struct error *err)
{
	struct launch_result result = { .stage = STAGE_PREPARE };
	struct kernel *kernel = NEW(struct kernel);
	AUTO_CLOSE int theirs = -1;

	kernel->ops = ops;
	kernel->owner = owner;
	result.code = connect_kernel(kernel, launch, &theirs);
	if (result.code == 0 && !warm_fd) {
		launch_mark_expendable(true);
		result = launch_run(launch);
		launch_mark_expendable(false);
	}
	if (result.code < 0) {
		kernel_free(kernel);
		launch_explain(launch, result, err);
		if (result.stage == STAGE_EXEC && result.code == -ENOENT)
			err->code = -CELL_LANGUAGE_MISSING;
		return result.code;
	}
	if (warm_fd) {
		*warm_fd = TAKE_FD(theirs);
		timer_start(&kernel->deadline, WARM_WAIT_MS, on_deadline);
		queue_settings(kernel, launch);
	} else {
		fds_done(&kernel->out_fds);
		adopt(kernel, result.pid);
	}
	env_merge(&kernel->env, &launch->env);
	*out = kernel;
	return 0;
}

void kernel_free(struct kernel *kernel)
{
	if (!kernel)
		return;
	if (kernel->pid) {
		kill(-kernel->pid, SIGKILL);
		kill(kernel->pid, SIGKILL); /* it may have left its group */
	}
	child_watch_stop(&kernel->child);
	timer_stop(&kernel->deadline);
	timer_stop(&kernel->interrupt);
	watch_close(&kernel->socket);
	output_release(kernel->output);
	fds_done(&kernel->out_fds);
	buf_done(&kernel->out);
	strv_done(&kernel->env);
	strv_done(&kernel->changed);
	free(kernel);
}

void kernel_direct(struct kernel *kernel, struct stream *stream)
{
	kernel->stream = stream;
	output_direct(kernel->output, stream);
	update_interest(kernel);
}

void kernel_run(struct kernel *kernel, struct span request)
{
	kernel->busy = true;
	kernel->begun = false;
	queue_message(kernel, request);
}

void kernel_note_copy(struct kernel *kernel, const struct strv *env)
{
	for (size_t i = 0; i < env->count; i++)
		if (!strv_has(&kernel->env, env->items[i]))
			env_put(&kernel->changed, env->items[i]);
	env_merge(&kernel->env, env);
	kernel->is_stale = true;
}

bool kernel_renew(struct kernel *kernel)
{
	AUTO_BUF struct buf message = { 0 };

	if (!TAKE(kernel->is_stale, false))
		return false;
	buf_add(&message, SPAN("=\0"));
	for (size_t i = 0; i < kernel->changed.count; i++)
		buf_format(&message, "%s%c", kernel->changed.items[i], '\0');
	buf_add(&message, SPAN("\0\0"));
	strv_done(&kernel->changed);
	kernel_direct(kernel, NULL);
	kernel_run(kernel, buf_span(&message));
	return true;
}

bool kernel_has_begun(const struct kernel *kernel)
{
	return kernel->begun;
}

static void on_interrupt_due(struct timer *timer)
{
	kernel_interrupt(CONTAINER_OF(timer, struct kernel, interrupt));
}

void kernel_interrupt(struct kernel *kernel)
{
	/* The whole group, as a terminal would, so that a subprocess does not hold the cell. */
	if (kernel->pid)
		kill(-kernel->pid, SIGINT);
	timer_start(&kernel->interrupt, INTERRUPT_AGAIN_MS, on_interrupt_due);
}
