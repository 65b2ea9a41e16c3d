/* The table of contexts. Each runs its cells one at a time, in a kernel started on first use. */
#include "agent/kernel.h"
#include "agent/requests.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/list.h"

#define REQUEST_MAX (32 * MIB)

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
	enum context_state state;
	struct kernel *kernel;
	struct list cells;     /* waiting, oldest first */
	struct cell *running;  /* NULL while busy means that its caller has left */
	bool warm_was_refused; /* for the kernel that is being started */
	bool lost_state_unsaid;
};

struct cell {
	struct list link;
	struct context *context;
	struct stream *stream;
	struct buf fields, request;
	bool complete, retried;
};

static struct list contexts = LIST_INIT(contexts);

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
	context->lost_state_unsaid |= context->state == CONTEXT_IDLE;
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
	bool warm = field_number(fields, FIELD_FLAGS, 0) & SPAWN_WARM && !context->warm_was_refused;
	AUTO_LAUNCH struct launch launch;
	int warm_fd = -1, r = launch_parse(&launch, fields, err);

	if (r == 0)
		r = kernel_new(&launch, warm ? &warm_fd : NULL, &ops, context, &context->kernel,
		               err);
	if (r < 0)
		return r;
	context->state = warm ? CONTEXT_AWAITING_WARM : CONTEXT_AWAITING_COLD;
	if (warm)
		stream_send_fd(cell->stream, FRAME_KERNEL_WANTED, SPAN(""), warm_fd);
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
	if (!cell || !cell->complete || context->state != CONTEXT_IDLE)
		return;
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

	if (cell->complete || buf_len(&cell->request) > REQUEST_MAX)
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

static struct context *find_or_add(struct span id)
{
	LIST_EACH(link, &contexts) {
		struct context *context = CONTAINER_OF(link, struct context, link);

		if (span_is(id, context->id))
			return context;
	}
	struct context *context = NEW(struct context);
	context->id = span_dup(id);
	list_init(&context->cells);
	list_append(&contexts, &context->link);
	return context;
}

static void context_execute(struct stream *stream, struct frame *request)
{
	static const struct stream_ops ops = { on_frame, on_drained, on_lost };
	struct cell *cell = NEW(struct cell);
	struct span id = SPAN("");

	field_find(request->body, FIELD_ID, &id);
	cell->context = find_or_add(id);
	cell->stream = stream;
	buf_add(&cell->fields, request->body);
	list_append(&cell->context->cells, &cell->link);
	stream_bind(stream, &ops, cell);
	advance(cell->context);
}

const struct request_route context_requests[] = {
	{ FRAME_EXECUTE, context_execute },
	{ 0 },
};
