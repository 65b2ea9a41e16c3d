/* The table of contexts. Each runs its cells one at a time, in a kernel started on first use. */
#include <sys/stat.h>

#include "agent/kernel.h"
#include "agent/nursery.h"
#include "agent/requests.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/list.h"
#include "channel/cells.h"
#include "channel/memory.h"

enum context_state {
	CONTEXT_EMPTY,
	CONTEXT_AWAITING_WARM,
	CONTEXT_AWAITING_COLD,
	CONTEXT_IDLE,
	CONTEXT_BUSY,
};

struct context {
	struct list link;
	char *id;
	char *cwd; /* NULL for that of the default contexts */
	enum context_state state;
	struct kernel *kernel;
	struct list cells;     /* waiting, oldest first */
	struct cell *running;  /* while busy, NULL if its caller has left, or for a renewal */
	bool warm_was_refused; /* for the kernel that is being started */
	bool has_state;        /* its kernel has finished a cell */
	bool lost_state_unsaid;
};

struct cell {
	struct list link;
	struct context *context;
	struct stream *stream;
	struct buf fields, request;
	bool complete, retried, only_warms;
};

static struct list contexts = LIST_INIT(contexts);
static size_t context_count;

static void advance(struct context *context);

static struct cell *first_waiting(struct context *context)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a cell leaves the list before it is freed. */
	return list_empty(&context->cells) ? NULL
	                                   : CONTAINER_OF(context->cells.next, struct cell, link);
}

static void cell_free(struct cell *cell)
{
	struct context *context = cell->context;

	if (context->kernel && (cell == context->running || context->state != CONTEXT_BUSY))
		kernel_direct(context->kernel, NULL);
	if (cell == context->running)
		context->running = NULL;
	list_remove(&cell->link);
	buf_done(&cell->fields);
	buf_done(&cell->request);
	free(cell);
}

static void cell_finish(struct cell *cell, struct span fields)
{
	struct stream *stream = cell->stream;

	cell_free(cell);
	stream_finish(stream, fields);
}

static void on_kernel_idle(void *owner)
{
	struct context *context = owner;

	if (context->running)
		cell_finish(context->running, SPAN(""));
	context->has_state |= context->state == CONTEXT_BUSY;
	context->state = CONTEXT_IDLE;
	context->warm_was_refused = false;
	advance(context);
}

static void on_kernel_died(void *owner, int status)
{
	struct context *context = owner;
	struct cell *victim =
		context->state == CONTEXT_AWAITING_COLD ? first_waiting(context) : context->running;
	AUTO_BUF struct buf fields = { 0 };

	/* It was dying already when it was handed this cell, which may as well have come later. */
	if (context->running && !kernel_has_begun(context->kernel) &&
	    !TAKE(victim->retried, true)) {
		list_append(context->cells.next, &victim->link); /* to the front */
		context->running = victim = NULL;
		context->state = CONTEXT_IDLE;
	}
	context->lost_state_unsaid |=
		!victim && (context->has_state || kernel_has_begun(context->kernel));
	context->has_state = false;
	kernel_free(TAKE_PTR(context->kernel));
	context->warm_was_refused = context->state == CONTEXT_AWAITING_WARM;
	context->state = CONTEXT_EMPTY;
	field_add_number(&fields, FIELD_STATUS, (uint64_t)status);
	if (victim)
		cell_finish(victim, buf_span(&fields));
	advance(context);
}

static int start_kernel(struct context *context, struct cell *cell, struct error *err)
{
	static const struct kernel_ops ops = { on_kernel_idle, on_kernel_idle, on_kernel_died };
	struct span fields = buf_span(&cell->fields);
	bool host_forks = field_number(fields, FIELD_FLAGS, 0) & SPAWN_WARM;
	AUTO_LAUNCH struct launch launch;
	int warm_fd = -1, r = launch_parse(&launch, fields, err);
	bool warm = !context->warm_was_refused && (host_forks || nursery_serves(&launch));

	if (r == 0 && cell->only_warms && !warm) {
		context->warm_was_refused = false;
		return error_set(err, -ENOENT, "there is no warm kernel");
	}
	if (r == 0 && context->cwd)
		free(TAKE(launch.cwd, xstrdup(context->cwd)));
	if (r == 0)
		r = kernel_new(&launch, warm ? &warm_fd : NULL, &ops, context, &context->kernel,
		               err);
	if (r < 0)
		return r;
	context->state = warm ? CONTEXT_AWAITING_WARM : CONTEXT_AWAITING_COLD;
	if (warm && host_forks)
		stream_send_fd(cell->stream, FRAME_KERNEL_WANTED, SPAN(""), warm_fd);
	else if (warm)
		nursery_fork(warm_fd);
	else
		kernel_direct(context->kernel, cell->stream); /* it may say why it cannot start */
	return 0;
}

static void advance(struct context *context)
{
	struct cell *cell;
	struct error err;

	while ((cell = first_waiting(context)) && context->state == CONTEXT_EMPTY) {
		AUTO_BUF struct buf fields = { 0 };

		if (start_kernel(context, cell, &err) == 0)
			return;
		field_add_error(&fields, &err);
		cell_finish(cell, buf_span(&fields));
	}
	if (context->state == CONTEXT_IDLE && kernel_renew(context->kernel))
		context->state = CONTEXT_BUSY;
	if (!cell || !cell->complete || context->state != CONTEXT_IDLE)
		return;
	if (cell->only_warms) {
		cell_finish(cell, SPAN(""));
		advance(context);
		return;
	}
	list_remove(&cell->link);
	context->running = cell;
	context->state = CONTEXT_BUSY;
	if (TAKE(context->lost_state_unsaid, false))
		stream_send(
			cell->stream, FRAME_STDERR,
			SPAN("The kernel died after the last cell, so its variables are gone.\n"));
	kernel_direct(context->kernel, cell->stream);
	kernel_run(context->kernel, buf_span(&cell->request));
}

static int on_frame(void *owner, struct frame *frame)
{
	struct cell *cell = owner;

	if (cell->complete || buf_len(&cell->request) > CELL_REQUEST_MAX)
		return -EPROTO;
	if (frame->type == FRAME_DATA) {
		buf_add(&cell->request, frame->body);
		return 0;
	}
	cell->complete = true;
	advance(cell->context);
	return 0;
}

static void on_drained(void *owner)
{
	struct cell *cell = owner;
	struct context *context = cell->context;

	if (cell == context->running ||
	    (context->state == CONTEXT_AWAITING_COLD && cell == first_waiting(context)))
		kernel_direct(context->kernel, cell->stream);
}

static void on_lost(void *owner)
{
	struct cell *cell = owner;
	struct context *context = cell->context;

	if (cell == context->running)
		kernel_interrupt(context->kernel);
	cell_free(cell);
	advance(context);
}

static struct context *add(struct span id, const char *cwd)
{
	struct context *context = NEW(struct context);

	context->id = span_dup(id);
	context->cwd = cwd ? xstrdup(cwd) : NULL;
	list_init(&context->cells);
	list_append(&contexts, &context->link);
	context_count++;
	return context;
}

/* E2B's clients expect these two from the start. */
static void add_first_contexts(void)
{
	static bool added;

	if (TAKE(added, true))
		return;
	add(SPAN("python"), NULL);
	add(SPAN("javascript"), NULL);
}

static struct context *find(struct span fields, struct span *id)
{
	*id = SPAN("");
	field_find(fields, FIELD_ID, id);
	add_first_contexts();
	LIST_EACH(link, &contexts) {
		struct context *context = CONTAINER_OF(link, struct context, link);

		if (span_is(*id, context->id))
			return context;
	}
	return NULL;
}

static struct context *find_or_fail(struct stream *stream, struct span fields)
{
	struct span id;
	struct context *context = find(fields, &id);
	struct error err;

	if (!context) {
		error_format(&err, -ENOENT, false, "context '%.*s' not found", SPAN_SHOWN(id));
		stream_fail(stream, &err);
	}
	return context;
}

static void context_execute(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { on_frame, on_drained, on_lost };
	bool must_exist = field_number(request->body, FIELD_CONTEXT_MUST_EXIST, false);
	struct span id;
	struct context *context = must_exist ? find_or_fail(stream, request->body)
	                                     : find(request->body, &id) ?: add(id, NULL);

	if (!context)
		return;
	if (must_exist)
		stream_send(stream, FRAME_STARTED, SPAN(""));

	struct cell *cell = NEW(struct cell);
	cell->context = context;
	cell->stream = stream;
	cell->only_warms = field_number(request->body, FIELD_CONTEXT_ONLY_WARM, false);
	buf_add(&cell->fields, request->body);
	list_append(&context->cells, &cell->link);
	stream_bind(stream, &ops, cell);
	advance(context);
}

/* The request's user, and the folder that a default context would start in. */
static int parse_defaults(struct launch *launch, struct span given, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	buf_add(&fields, given);
	field_add_text(&fields, FIELD_ARG, "unused");
	return launch_parse(launch, buf_span(&fields), err);
}

static int create(struct span fields, struct buf *reply, struct error *err)
{
	AUTO_FREE char *given = field_text(fields, FIELD_PATH);
	AUTO_LAUNCH struct launch launch;
	int r = parse_defaults(&launch, fields, err);
	struct span id;
	struct stat st;

	if (r < 0)
		return r;
	if (find(fields, &id))
		return error_set(err, -EEXIST, "context '%.*s' exists already", SPAN_SHOWN(id));
	if (context_count >= CONTEXTS_MAX)
		return error_set(err, -EBUSY,
		                 "this sandbox has %d contexts, which is the most; remove one",
		                 CONTEXTS_MAX);

	AUTO_FREE char *cwd = user_resolve_path(&launch.user, given ?: launch.cwd);
	if (stat(cwd, &st) < 0 || !S_ISDIR(st.st_mode))
		return error_set(err, -EINVAL,
		                 "cwd '%.200s' is not a folder in the sandbox; make it first", cwd);
	add(id, cwd);
	field_add_text(reply, FIELD_PATH, cwd);
	return 0;
}

static void context_create(struct stream *stream, struct frame *request)
{
	AUTO_BUF struct buf reply = { 0 };
	struct error err;

	if (create(request->body, &reply, &err) < 0)
		stream_fail(stream, &err);
	else
		stream_finish(stream, buf_span(&reply));
}

static void context_list(struct stream *stream, struct frame *request)
{
	AUTO_LAUNCH struct launch launch;
	struct error err;

	if (parse_defaults(&launch, request->body, &err) < 0) {
		stream_fail(stream, &err);
		return;
	}
	add_first_contexts();
	LIST_EACH(link, &contexts) {
		struct context *context = CONTAINER_OF(link, struct context, link);
		AUTO_BUF struct buf entry = { 0 };

		field_add_text(&entry, FIELD_ID, context->id);
		field_add_text(&entry, FIELD_PATH, context->cwd ?: launch.cwd);
		stream_send(stream, FRAME_ENTRY, buf_span(&entry));
	}
	stream_finish(stream, SPAN(""));
}

static void cell_cancel(struct cell *cell, const char *what)
{
	AUTO_BUF struct buf fields = { 0 };
	struct error err;

	error_format(&err, -CELL_CONTEXT_RESET, false, "the cell's context was %s", what);
	field_add_error(&fields, &err);
	cell_finish(cell, buf_span(&fields));
}

static void end_kernel(struct context *context, const char *why)
{
	if (context->running)
		cell_cancel(context->running, why);
	kernel_free(TAKE_PTR(context->kernel));
	context->state = CONTEXT_EMPTY;
	context->warm_was_refused = context->has_state = context->lost_state_unsaid = false;
}

static void context_restart(struct stream *stream, struct frame *request)
{
	struct context *context = find_or_fail(stream, request->body);

	if (!context)
		return;
	end_kernel(context, "restarted");
	advance(context);
	stream_finish(stream, SPAN(""));
}

static void context_remove(struct stream *stream, struct frame *request)
{
	struct context *context = find_or_fail(stream, request->body);

	if (!context)
		return;
	end_kernel(context, "removed");
	for (struct cell *cell; (cell = first_waiting(context));)
		cell_cancel(cell, "removed");
	list_remove(&context->link);
	context_count--;
	free(context->id);
	free(context->cwd);
	free(context);
	stream_finish(stream, SPAN(""));
}

static void contexts_renew(struct stream *stream, struct frame *request)
{
	AUTO_STRV struct strv env = { 0 };

	field_list(request->body, FIELD_ENV, &env);
	LIST_EACH(link, &contexts) {
		struct context *context = CONTAINER_OF(link, struct context, link);

		if (context->kernel) {
			kernel_note_copy(context->kernel, &env);
			advance(context);
		}
	}
	stream_finish(stream, SPAN(""));
}

const struct request_route context_requests[] = {
	{ FRAME_EXECUTE, context_execute },       { FRAME_CONTEXT_CREATE, context_create },
	{ FRAME_CONTEXT_LIST, context_list },     { FRAME_CONTEXT_RESTART, context_restart },
	{ FRAME_CONTEXT_REMOVE, context_remove }, { FRAME_WARM, nursery_start },
	{ FRAME_RENEW, contexts_renew },          { 0 },
};
