/* A file's contents stream through, and are never held whole. */
#include <inttypes.h>

#include "api/e2b/file_job.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "http/range.h"

/* Whatever a guest has put in a file, a browser must not run it as a page of this origin. */
static void begin_response(struct file_job *file, int status, struct file_number length)
{
	struct e2b_job *job = file->job;

	http_add_file_name(job->exchange, "attachment", span_of(path_name(file->request.path)));
	http_add_header(job->exchange, "Content-Security-Policy", "sandbox; default-src 'none'");
	http_add_header(job->exchange, "Cache-Control", "no-store");
	if (length.is_given) {
		http_add_header(job->exchange, "Accept-Ranges", "bytes");
		http_begin_sized(job->exchange, status, BINARY_TYPE, length.value);
	} else {
		http_begin(job->exchange, status, BINARY_TYPE);
	}
	job->streaming = true;
}

static void describe(struct e2b_job *job, const struct file_entry *entry)
{
	struct file_job *file = job->state;
	uint64_t from = entry->from.value, length = entry->length.value;

	if (!entry->from.is_given ||
	    !(file->request.from.is_given || file->request.last.is_given)) {
		begin_response(file, 200, entry->length);
		return;
	}
	AUTO_FREE char *range = length == 0 ? xformat("bytes */%" PRIu64, entry->size)
	                                    : xformat("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
	                                              from, from + length - 1, entry->size);
	http_add_header(job->exchange, "Content-Range", range);
	file->size = entry->size;
	if (length > 0)
		begin_response(file, 206, entry->length);
}

static void on_spliced(void *job)
{
	job_end_stream(job);
}

static void on_entry(void *owner, const struct file_entry *entry)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;

	describe(job, entry);
	file->is_spliced = entry->is_on_lane && file->lane.is_open && job->streaming;
	if (file->is_spliced) {
		job->ops.spliced = on_spliced;
		http_splice_response(job->exchange, TAKE_FD(file->lane.fd));
	}
}

static void on_contents(void *owner, enum call_stream stream, struct span bytes)
{
	struct e2b_job *job = owner;
	const struct file_job *file = job->state;

	if (file->is_spliced) {
		job_fail(job, 500, "the sandbox sent the file in two ways");
		return;
	}
	if (!job->streaming)
		begin_response(job->state, 200, (struct file_number){ 0 });
	if (http_wants_body(job->exchange))
		job_stream(job, BINARY_TYPE, bytes);
	else
		job_end_stream(job);
}

static void on_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;

	job->call = NULL;
	if (end->failure)
		file_job_fail_call(file, end);
	else if (file->is_spliced)
		return; /* the last of it is still on the lane */
	else if (job->streaming)
		job_end_stream(job);
	else
		job_fail(job, 416, "the range lies outside the file, which has %" PRIu64 " bytes",
		         file->size);
}

/* As HTTP has it, the whole file answers a Range that cannot be served, or that has a condition. */
static void read_range(const struct http_request *head, struct file_request *request)
{
	struct byte_range range;

	if (!range_parse(http_header(head, "Range"), &range) || http_header(head, "If-Range").data)
		return;
	request->last = (struct file_number){ range.is_suffix, range.to };
	request->from = (struct file_number){ !range.is_suffix, range.from };
	request->to = (struct file_number){ !range.is_suffix && range.to != RANGE_OPEN, range.to };
}

void file_job_download(struct file_job *file)
{
	static const struct call_ops ops = { .file = on_entry,
		                             .output = on_contents,
		                             .ended = on_ended };
	struct error err;

	file->wants_lane = true;
	read_range(http_request(file->job->exchange), &file->request);
	if (file_job_call(file, &ops, &err) < 0)
		file_job_fail(file, &err);
}
