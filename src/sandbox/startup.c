#include "sandbox/startup.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/loop.h"
#include "base/program.h"
#include "sandbox/call_command.h"

#define FIRST_PAUSE_MS 10
#define PAUSE_MAX_MS 500
/* Of a command's output, in an error. */
#define TAIL_MAX 300
#define START_TAG "start-command"

struct part {
	struct startup *startup;
	char *command; /* may be NULL */
	struct call *call;
	struct buf tail;
};

struct startup {
	struct part start, ready;
	struct sandbox *sandbox;
	startup_done_fn *done;
	struct timer next, deadline;
	uint64_t pause_ms, within_ms;
};

static void stop(struct startup *startup)
{
	timer_stop(&startup->next);
	timer_stop(&startup->deadline);
	call_abandon(TAKE_PTR(startup->start.call));
	call_abandon(TAKE_PTR(startup->ready.call));
}

static void finish(struct startup *startup, const struct error *err)
{
	stop(startup);
	startup->done(startup->sandbox, err);
}

static void add_tail(struct error *err, const char *who, struct part *part)
{
	if (buf_len(&part->tail) > 0)
		error_append(err, "\n%s printed: %s", who, buf_string(&part->tail));
}

static void fail(struct part *part, const char *how)
{
	struct startup *startup = part->startup;
	struct error err;

	error_format(&err, -ECHILD, false, "the template's %s command `%.150s` %.200s",
	             part == &startup->start ? "start" : "ready", part->command, how);
	add_tail(&err, "The ready command", &startup->ready);
	add_tail(&err, "The start command", &startup->start);
	finish(startup, &err);
}

static void on_output(void *owner, enum call_stream stream, struct span bytes)
{
	struct buf *tail = &((struct part *)owner)->tail;

	buf_add(tail, span_after(bytes, bytes.len - MIN(bytes.len, TAIL_MAX)));
	if (buf_len(tail) > TAIL_MAX)
		buf_consume(tail, buf_len(tail) - TAIL_MAX);
}

static void begin(struct part *part, const struct call_ops *ops, const char *tag)
{
	const struct call_target target = { part->startup->sandbox, NULL, ops, part, &part->call };
	char *argv[] = { "/bin/bash", "-l", "-c", part->command, NULL };
	const struct command_spec spec = { .argv = { argv, ARRAY_LEN(argv) - 1 },
		                           .tag = tag,
		                           .timeout_ms = UNLIMITED };
	struct error err;

	buf_done(&part->tail);
	if (call_command(&target, &spec, &err) < 0) {
		error_prefix(&err, "did not run");
		fail(part, err.text);
	}
}

static void fail_ended(struct part *part, const struct call_end *end)
{
	AUTO_FREE char *how =
		end->failure ? xformat("did not run to its end: %s", end->error.text)
			     : xformat("failed with status %d%s%s", program_exit_code(end->status),
	                               end->limit_hit ? ": " : "", end->limit_hit ?: "");

	fail(part, how);
}

static void on_ready_due(struct timer *timer);

static void on_ready_ended(void *owner, const struct call_end *end)
{
	struct part *part = owner;
	struct startup *startup = part->startup;

	part->call = NULL;
	if (end->failure) {
		fail_ended(part, end);
	} else if (end->status == 0) {
		finish(startup, NULL);
	} else {
		timer_start(&startup->next, startup->pause_ms, on_ready_due);
		startup->pause_ms = MIN(startup->pause_ms * 3 / 2, PAUSE_MAX_MS);
	}
}

static void on_ready_due(struct timer *timer)
{
	static const struct call_ops ops = { .output = on_output, .ended = on_ready_ended };
	struct startup *startup = CONTAINER_OF(timer, struct startup, next);

	if (startup->ready.command)
		begin(&startup->ready, &ops, NULL);
	else
		finish(startup, NULL);
}

static void on_started(void *owner, uint32_t pid)
{
	timer_start(&((struct part *)owner)->startup->next, 0, on_ready_due);
}

/* One that succeeds may have left a daemon behind. */
static void on_start_ended(void *owner, const struct call_end *end)
{
	struct part *part = owner;

	part->call = NULL;
	if (end->failure || end->status != 0)
		fail_ended(part, end);
}

static void on_start_due(struct timer *timer)
{
	static const struct call_ops ops = { .started = on_started,
		                             .output = on_output,
		                             .ended = on_start_ended };

	begin(&CONTAINER_OF(timer, struct startup, next)->start, &ops, START_TAG);
}

static void on_deadline(struct timer *timer)
{
	struct startup *startup = CONTAINER_OF(timer, struct startup, deadline);
	AUTO_FREE char *how =
		xformat("did not succeed within %" PRIu64 " s", startup->within_ms / 1000);

	fail(startup->ready.command ? &startup->ready : &startup->start, how);
}

struct startup *startup_new(const struct template_record *record)
{
	if (!record->start_command && !record->ready_command)
		return NULL;

	struct startup *startup = NEW(struct startup);
	startup->start.startup = startup->ready.startup = startup;
	startup->start.command = record->start_command ? xstrdup(record->start_command) : NULL;
	startup->ready.command = record->ready_command ? xstrdup(record->ready_command) : NULL;
	return startup;
}

void startup_run(struct startup *startup, struct sandbox *sandbox, startup_done_fn *done)
{
	startup->sandbox = sandbox;
	startup->done = done;
	startup->pause_ms = FIRST_PAUSE_MS;
	startup->within_ms = MIN(READY_WITHIN_MS, sandbox_info(sandbox)->limits.of[LIMIT_TIMEOUT]);
	timer_start(&startup->deadline, startup->within_ms, on_deadline);
	timer_start(&startup->next, 0, startup->start.command ? on_start_due : on_ready_due);
}

void startup_free(struct startup *startup)
{
	if (!startup)
		return;
	stop(startup);
	free(startup->start.command);
	free(startup->ready.command);
	buf_done(&startup->start.tail);
	buf_done(&startup->ready.tail);
	free(startup);
}
