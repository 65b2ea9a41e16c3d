/* The files of a build's COPY steps. They come without an API key, to a URL that works once. */
#include "api/e2b/caller.h"
#include "api/e2b/template_requests.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "sandbox/tenants.h"
#include "sandbox/uploads.h"

#define UPLOAD_PATH "/template-files/"
#define BATCH_BYTES MIB
#define UPLOAD_WITHIN_MS (UINT64_C(60) * 60 * 1000)

/* While the worker has it, it outlasts its job. */
struct receiver {
	struct e2b_job *job;
	struct upload *upload;
	struct job work;
	struct timer deadline;
	struct buf arrived, leaving;
	int fd, result;
	bool is_writing, has_all;
};

static void offer_upload(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct http_request *request = http_request(job->exchange);
	bool is_secure = caller_is_secure(job->exchange);
	char token[UPLOAD_TOKEN_SIZE];
	struct error err;

	/* First, so that it is not the one that gives way. */
	upload_find(job->fleet, job->parts[1]);
	if (upload_invite(job->fleet, job->parts[1], token, &err) < 0) {
		job_fail_with(job, &err);
		return;
	}

	/* Only the client knows by what name it can reach us. */
	struct span host = http_header(request, "Host");
	AUTO_FREE char *url = xformat("%s://%.*s" UPLOAD_PATH "%s", is_secure ? "https" : "http",
	                              (int)host.len, host.data ?: "", token);
	job_reply(job, 201,
	          json_pack("{s:b, s:o}", "present", upload_find(job->fleet, job->parts[1]) >= 0,
	                    "url", json_text(span_of(url))));
}

static void release(void *state)
{
	struct receiver *receiver = state;

	timer_stop(&receiver->deadline);
	receiver->job = NULL;
	if (receiver->is_writing)
		return;
	upload_end(receiver->upload, receiver->fd,
	           receiver->has_all && receiver->result == 0 && buf_len(&receiver->arrived) == 0);
	buf_done(&receiver->arrived);
	free(receiver);
}

static void write_batch(struct job *work)
{
	struct receiver *receiver = CONTAINER_OF(work, struct receiver, work);

	receiver->result = fd_write_all(receiver->fd, buf_span(&receiver->leaving));
	buf_done(&receiver->leaving);
}

static void advance(struct receiver *receiver)
{
	struct e2b_job *job = receiver->job;
	size_t waiting = buf_len(&receiver->arrived);
	struct error err;

	if (receiver->is_writing) {
		if (!receiver->has_all)
			http_pause_body(job->exchange, waiting >= BATCH_BYTES);
	} else if (receiver->result < 0) {
		error_sys(&err, receiver->result, "cannot keep the upload");
		job_fail_with(job, &err);
	} else if (receiver->has_all && waiting == 0) {
		job_reply(job, 200, NULL);
	} else if (receiver->has_all || waiting >= BATCH_BYTES) {
		receiver->leaving = TAKE(receiver->arrived, (struct buf){ 0 });
		int r = template_worker_submit(&receiver->work, &err);

		receiver->is_writing = r == 0;
		if (r < 0) {
			receiver->result = r;
			buf_done(&receiver->leaving);
			job_fail_with(job, &err);
		} else if (!receiver->has_all) {
			http_pause_body(job->exchange, false);
		}
	}
}

static void on_written(struct job *work)
{
	struct receiver *receiver = CONTAINER_OF(work, struct receiver, work);

	receiver->is_writing = false;
	if (receiver->job)
		advance(receiver);
	else
		release(receiver);
}

static void on_piece(void *owner, struct span bytes)
{
	struct receiver *receiver = ((struct e2b_job *)owner)->state;

	buf_add(&receiver->arrived, bytes);
	advance(receiver);
}

static void on_end(void *owner)
{
	struct receiver *receiver = ((struct e2b_job *)owner)->state;

	receiver->has_all = true;
	advance(receiver);
}

static void on_deadline(struct timer *timer)
{
	job_fail(CONTAINER_OF(timer, struct receiver, deadline)->job, 408,
	         "the upload took more than an hour");
}

static bool check_token(struct e2b_job *job, struct sandbox *sandbox)
{
	struct fleet *fleet = upload_fleet_of(job->parts[0]);

	if (fleet && !fleet_tenant(fleet)->locked_out) {
		job->fleet = fleet;
		return true;
	}
	job_fail(job, 401, "this URL has been used, or has expired; ask for another");
	return false;
}

static void take_upload(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	const struct http_request *request = http_request(job->exchange);
	struct upload *upload;
	struct error err;

	if (request->framing != HTTP_BY_LENGTH) {
		job_fail(job, 411, "an upload needs a Content-Length");
		return;
	}

	int fd = upload_begin(job->parts[0], request->length, &upload, &err);
	if (fd < 0) {
		job_fail_with(job, &err);
		return;
	}

	struct receiver *receiver = NEW(struct receiver);
	*receiver = (struct receiver){
		job, upload, { .run = write_batch, .done = on_written }, .fd = fd
	};
	timer_start(&receiver->deadline, UPLOAD_WITHIN_MS, on_deadline);
	job->state = receiver;
	job->free_state = release;
	job_read_body(job, on_piece, on_end);
}

const struct route e2b_template_file_routes[] = {
	{ CONTROL, "GET", "/templates/?/files/?", offer_upload },
	{ CONTROL, "PUT", UPLOAD_PATH "?", take_upload, .guard = check_token },
	{ 0 },
};
