/* envd's /files. Contents stream through in both directions, and are never held whole. */
#include "api/e2b/handlers.h"
#include "base/alloc.h"
#include "base/path.h"
#include "http/multipart.h"
#include "sandbox/call_file.h"

#define BINARY "application/octet-stream"
#define FILES_MAX 10000

/* A form's files are written one after another. The job's body holds what has not been parsed. */
struct upload {
	char *path; /* from the query; it wins over a part's name */
	bool is_form, body_ended;
	bool awaiting_result; /* a file has been sent whole, and the agent has yet to answer */
	struct multipart form;
	json_t *written;
};

static void on_contents(void *owner, enum call_stream stream, struct span bytes)
{
	job_stream(owner, BINARY, bytes);
}

static void on_download_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;

	job->call = NULL;
	if (end->failure) {
		job_fail_call(job, end);
	} else if (job->streaming) {
		job_end_stream(job);
	} else {
		http_respond(job->exchange, 200, BINARY, SPAN(""));
		job_free(job);
	}
}

static void download(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct call_ops ops = { .output = on_contents, .ended = on_download_ended };
	const struct call_target target = job_target(job, sandbox, &ops);
	struct error err = { -EINVAL, "the query needs a well-formed `path`" };
	AUTO_FREE char *path = NULL;

	if (!http_query(http_request(job->exchange)->query, "path", &path) || !path ||
	    call_read_file(&target, path, &err) < 0)
		job_fail_with(job, &err);
}

static void upload_free(void *state)
{
	struct upload *upload = state;

	json_decref(upload->written);
	free(upload->path);
	free(upload);
}

static void continue_upload(void *owner);

static void on_file_written(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	struct upload *upload = job->state;

	job->call = NULL;
	if (end->failure) {
		job_fail_call(job, end);
	} else if (!upload->awaiting_result || !end->path) {
		job_fail(job, 500, "the sandbox answered before it had the whole file");
	} else {
		json_array_append_new(upload->written,
		                      json_pack("{s:o, s:s, s:o}", "name",
		                                json_text(span_of(path_name(end->path))), "type",
		                                "file", "path", json_text(span_of(end->path))));
		upload->awaiting_result = false;
		continue_upload(job);
	}
}

static int begin_file(struct e2b_job *job, const char *path, struct error *err)
{
	static const struct call_ops ops = { .drained = continue_upload, .ended = on_file_written };
	struct sandbox *sandbox = fleet_find(job->fleet, job->sandbox_id);
	const struct call_target target = job_target(job, sandbox, &ops);
	struct upload *upload = job->state;

	if (!sandbox)
		return error_set(err, -ESHUTDOWN, "the sandbox has ended");
	if (!path || !*path)
		return error_set(err, -EINVAL, "a file needs a `path` in the query, or a filename");
	if (json_array_size(upload->written) == FILES_MAX)
		return error_set(err, -E2BIG, "one upload holds at most %d files", FILES_MAX);
	return call_write_file(&target, path, err);
}

/* Forms write a quote, CR and LF in a name as %22, %0D and %0A, and some use backslashes. */
static char *decode_filename(struct span name)
{
	static const char *const escapes[][2] = {
		{ "%22", "\"" },  { "%0D", "\r" },  { "%0A", "\n" },
		{ "\\\\", "\\" }, { "\\\"", "\"" },
	};
	AUTO_BUF struct buf plain = { 0 };
	struct span piece;

	if (span_has(name, '\0'))
		return NULL;
	while (name.len > 0) {
		size_t i = 0;

		while (i < ARRAY_LEN(escapes) && !span_take_prefix(&name, escapes[i][0]))
			i++;
		if (i < ARRAY_LEN(escapes))
			piece = span_of(escapes[i][1]);
		else
			span_take(&name, 1, &piece);
		buf_add(&plain, piece);
	}
	return span_dup(buf_span(&plain));
}

static int begin_part(struct e2b_job *job, struct span disposition, struct error *err)
{
	struct upload *upload = job->state;
	AUTO_FREE char *filename = decode_filename(http_parameter(disposition, "filename"));

	if (!span_is(http_parameter(disposition, "name"), "file"))
		return error_set(err, -EINVAL, "each part of the form must be named `file`");
	if (upload->path && json_array_size(upload->written) > 0)
		return error_set(err, -EINVAL, "with `path` in the query, the form holds one file");
	return begin_file(job, upload->path ? upload->path : filename, err);
}

/* A raw body is like a form with one part, which has begun. */
static int next_event(struct upload *upload, bool in_file, struct span *in, struct span *out,
                      struct error *err)
{
	if (upload->is_form)
		return multipart_next(&upload->form, in, out, err);
	if (in->len > 0 && span_take(in, in->len, out))
		return MULTIPART_DATA;
	return upload->body_ended && in_file ? MULTIPART_PART_END : MULTIPART_NEED_MORE;
}

static int consume_body(struct e2b_job *job, struct error *err)
{
	struct upload *upload = job->state;
	struct span in = buf_span(&job->body), piece;
	int event = MULTIPART_DATA;

	while (event > MULTIPART_NEED_MORE && !upload->awaiting_result) {
		event = next_event(upload, job->call != NULL, &in, &piece, err);
		if (event == MULTIPART_PART && begin_part(job, piece, err) < 0)
			return err->code;
		if (event == MULTIPART_DATA)
			call_send(job->call, piece);
		if (event == MULTIPART_PART_END) {
			call_send_end(job->call);
			upload->awaiting_result = true;
		}
	}
	buf_consume(&job->body, buf_len(&job->body) - in.len);
	return MIN(event, 0);
}

static void continue_upload(void *owner)
{
	struct e2b_job *job = owner;
	struct upload *upload = job->state;
	struct error err;
	int r = consume_body(job, &err);

	if (r == -ESHUTDOWN)
		job_fail_sandbox_gone(job);
	else if (r < 0)
		job_fail_with(job, &err);
	else if (!upload->body_ended || upload->awaiting_result)
		http_pause_body(job->exchange, upload->awaiting_result ||
		                                       (job->call && call_congested(job->call)));
	else if (upload->is_form && upload->form.state != MULTIPART_ENDED)
		job_fail(job, 400, "malformed multipart body: it ends before its last boundary");
	else
		job_reply(job, 200, json_incref(upload->written));
}

static void on_body(void *owner, struct span bytes)
{
	struct e2b_job *job = owner;

	buf_add(&job->body, bytes);
	continue_upload(job);
}

static void on_body_end(void *owner)
{
	struct e2b_job *job = owner;

	((struct upload *)job->state)->body_ended = true;
	continue_upload(job);
}

static int refuse_extras(const struct http_request *request, struct error *err)
{
	struct span encoding = http_header(request, "Content-Encoding");

	if (encoding.data && !span_is_nocase(encoding, "identity"))
		return error_set(err, -ENOTSUP,
		                 "this version of hutch takes no compressed uploads");
	for (size_t i = 0; i < request->header_count; i++)
		if (span_is_nocase(span_head(request->headers[i].name, 11), "X-Metadata-"))
			return error_set(err, -ENOTSUP,
			                 "this version of hutch keeps no file metadata");
	return 0;
}

static int begin_upload(struct e2b_job *job, struct upload *upload, struct error *err)
{
	const struct http_request *request = http_request(job->exchange);
	int r = refuse_extras(request, err);

	if (r < 0)
		return r;
	if (!http_query(request->query, "path", &upload->path))
		return error_set(err, -EINVAL, "the query's `path` is malformed");
	upload->is_form = span_is_nocase(http_media_type(request), "multipart/form-data");
	if (upload->is_form)
		return multipart_init(&upload->form, http_header(request, "Content-Type"), err);
	if (!span_is_nocase(http_media_type(request), BINARY))
		return error_set(err, -EINVAL,
		                 "the Content-Type must be multipart/form-data or " BINARY);
	return begin_file(job, upload->path, err);
}

static void upload(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	static const struct http_exchange_ops ops = { on_body, on_body_end, NULL, job_free };
	struct upload *upload = NEW(struct upload);
	struct error err;

	upload->written = json_array();
	job->state = upload;
	job->free_state = upload_free;
	http_bind(job->exchange, &ops, job);
	if (begin_upload(job, upload, &err) < 0)
		job_fail_with(job, &err);
}

const struct route e2b_file_routes[] = {
	{ ENVD, "GET", "/files", download, DIALECT_REST, 0 },
	{ ENVD, "POST", "/files", upload, DIALECT_REST, 0 },
	{ 0 },
};
