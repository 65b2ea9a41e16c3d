#include "driver/qmp.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"

void qmp_done(struct qmp *qmp)
{
	fd_close(&qmp->fd);
	buf_done(&qmp->in);
}

static void note_event(struct qmp *qmp, const json_t *message)
{
	struct span status = span_of(json_get_string(json_object_get(message, "data"), "status"));

	if (!span_is(span_of(json_get_string(message, "event")), "MIGRATION"))
		return;
	if (span_is(status, "completed"))
		qmp->migration = 1;
	if (span_is(status, "failed") || span_is(status, "cancelled"))
		qmp->migration = -1;
}

/* Takes one message. Returns 1 if it is the answer to a command. */
static int take_message(struct qmp *qmp, struct error *err)
{
	AUTO_JSON json_t *message = NULL;
	size_t len;
	int r = 0;

	while (r == 0 && (len = span_find(buf_span(&qmp->in), SPAN("\n"))) == SIZE_MAX)
		r = vm_read_more(qmp->vm, qmp->fd, &qmp->in, err);
	if (r == 0)
		r = json_parse_object(span_head(buf_span(&qmp->in), len), 0, &message, err);
	if (r < 0)
		return r;
	buf_consume(&qmp->in, len + 1);

	const char *refusal = json_get_string(json_object_get(message, "error"), "desc");
	if (refusal)
		return error_set(err, -EIO, "QEMU refuses: %s", refusal);
	note_event(qmp, message);

	const json_t *answer = json_object_get(message, "return");
	if (answer)
		qmp->is_finishing =
			span_is(span_of(json_get_string(answer, "status")), "finish-migrate");
	return answer != NULL;
}

static int call(struct qmp *qmp, const char *command, const char *arguments, const struct fds *fds,
                struct error *err)
{
	AUTO_FREE char *line =
		xformat("{\"execute\":\"%s\",\"arguments\":%s}\n", command, arguments ?: "{}");
	int r;

	/* If QEMU has gone, the wait for its answer says how. */
	socket_send(qmp->fd, span_of(line), fds, 0);
	while ((r = take_message(qmp, err)) == 0)
		continue;
	return MIN(r, 0);
}

int qmp_call(struct qmp *qmp, const char *command, const char *arguments, struct error *err)
{
	return call(qmp, command, arguments, NULL, err);
}

/* QEMU announces the end a moment early, and until then it refuses to go on. */
static int await_finish(struct qmp *qmp, struct error *err)
{
	uint64_t deadline_ms = clock_monotonic_ms() + VM_PATIENCE_MS;
	int r;

	while ((r = qmp_call(qmp, "query-status", NULL, err)) == 0 && qmp->is_finishing &&
	       (r = vm_nap(qmp->vm, deadline_ms, err)) == 0)
		continue;
	return r;
}

int qmp_migrate(struct qmp *qmp, const char *command, int file_fd, struct error *err)
{
	int r = call(qmp, "getfd", "{\"fdname\":\"state\"}", &(struct fds){ { file_fd }, 1 }, err);

	qmp->migration = 0;
	if (r == 0)
		r = qmp_call(qmp, command, "{\"uri\":\"fd:state\"}", err);
	while (r >= 0 && qmp->migration == 0)
		r = take_message(qmp, err);
	if (r >= 0)
		r = await_finish(qmp, err);
	if (r == 0 && qmp->migration < 0)
		return error_set(err, -EIO, "QEMU cannot move the state of the guest's devices");
	return r;
}
