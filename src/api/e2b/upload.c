/*
 * An upload streams through, and is never held whole: from the client, perhaps through gzip,
 * perhaps through a form, whose files are written one after another. Each stage runs only while the
 * next has room. The job's body holds what has been decompressed, but not yet parsed.
 */
#include "api/e2b/file_job.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "http/gunzip.h"
#include "http/multipart.h"
#include "policy/quantity.h"

#define FILES_MAX 10000
/* Of the answer, which repeats every path and the metadata. */
#define ANSWER_MAX (16 * MIB)
#define UNPACK_SIZE (64 * KIB)
#define UNPACKS_IN_A_TURN 16

struct upload {
	struct e2b_job *job;
	struct gunzip *gunzip; /* NULL if the body is not compressed */
	bool has_packed_bytes;
	uint64_t unpacked, unpacked_max;
	struct timer turn;

	bool is_form;
	struct multipart form;
	bool body_ended;
	bool awaiting_result; /* a file has been sent whole, and the agent has yet to answer */
};

void upload_free(struct upload *upload)
{
	if (!upload)
		return;
	gunzip_free(upload->gunzip);
	timer_stop(&upload->turn);
	free(upload);
}

static void continue_upload(void *owner);

static void on_file_written(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;

	job->call = NULL;
	if (end->failure) {
		file_job_fail_call(file, end);
	} else if (!file->upload->awaiting_result || !file->result) {
		job_fail(job, 500, "the sandbox answered before it had the whole file");
	} else if (file->visit.volume) {
		job_reply(job, 201, TAKE_PTR(file->result));
	} else {
		buf_add_u8(&file->gathered, file->count++ == 0 ? '[' : ',');
		json_add(&file->gathered, file->result);
		file->upload->awaiting_result = false;
		continue_upload(job);
	}
}

/* The entry of a write is bare, but its metadata is what was given. */
static void on_entry(void *owner, const struct file_entry *entry)
{
	struct file_job *file = ((struct e2b_job *)owner)->state;
	json_t *metadata = file->metadata.count > 0 ? json_object() : NULL;

	file_job_keep_entry(owner, entry);
	for (size_t i = 0; i < file->metadata.count; i++) {
		struct span value = span_of(file->metadata.items[i]), key;

		span_take_until(&value, ':', &key);
		json_object_setn_new(metadata, key.data, key.len, json_text(value));
	}
	if (metadata)
		json_object_set_new(file->result, "metadata", metadata);
}

static int check_room(const struct file_job *file, uint64_t bytes, struct error *err)
{
	return file->visit.volume ? volume_charge(file->visit.volume, bytes, err)
	                          : call_check_room(file->job->call, err);
}

static int begin_file(struct file_job *file, const char *path, struct error *err)
{
	static const struct call_ops ops = { .file = on_entry,
		                             .drained = continue_upload,
		                             .ended = on_file_written };

	if (!path || !*path)
		return error_set(err, -EINVAL, "a file needs a `path` in the query, or a filename");
	if (file->count == FILES_MAX || buf_len(&file->gathered) > ANSWER_MAX)
		return error_set(err, -E2BIG,
		                 "one upload holds at most %d files, and 16M of paths and metadata",
		                 FILES_MAX);
	if (file->visit.volume && file_job_charge_path(file, err) < 0)
		return err->code;
	file->request.path = path;
	file->request.metadata = &file->metadata;
	return file_job_call(file, &ops, err);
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

static int begin_part(struct file_job *file, struct span disposition, struct error *err)
{
	AUTO_FREE char *filename = decode_filename(http_parameter(disposition, "filename"));

	if (!span_is(http_parameter(disposition, "name"), "file"))
		return error_set(err, -EINVAL, "each part of the form must be named `file`");
	if (file->path && file->count > 0)
		return error_set(err, -EINVAL, "with `path` in the query, the form holds one file");
	return begin_file(file, file->path ?: filename, err);
}

static bool has_ended(const struct upload *upload)
{
	return upload->body_ended && !upload->has_packed_bytes;
}

/* A raw body is like a form with one part, which has begun. */
static int next_event(const struct file_job *file, struct span *in, struct span *out,
                      struct error *err)
{
	struct upload *upload = file->upload;

	if (upload->is_form)
		return multipart_next(&upload->form, in, out, err);
	if (in->len > 0 && span_take(in, in->len, out))
		return MULTIPART_DATA;
	return has_ended(upload) && file->job->call ? MULTIPART_PART_END : MULTIPART_NEED_MORE;
}

static int consume(struct file_job *file, struct span *in, struct error *err)
{
	struct upload *upload = file->upload;
	struct span piece;
	int event = MULTIPART_DATA;

	while (event > MULTIPART_NEED_MORE && !upload->awaiting_result) {
		event = next_event(file, in, &piece, err);
		if (event == MULTIPART_PART && begin_part(file, piece, err) < 0)
			return err->code;
		if (event == MULTIPART_DATA && check_room(file, piece.len, err) < 0)
			return err->code;
		if (event == MULTIPART_DATA)
			call_send(file->job->call, piece);
		if (event == MULTIPART_PART_END) {
			call_send_end(file->job->call);
			upload->awaiting_result = true;
		}
	}
	return MIN(event, 0);
}

static int consume_body(struct file_job *file, struct error *err)
{
	const struct upload *upload = file->upload;
	struct buf *body = &file->job->body;
	struct span in = buf_span(body);

	if (upload->gunzip && has_ended(upload) && !gunzip_is_whole(upload->gunzip))
		return error_set(err, -EBADMSG, "the body is not valid gzip: it is cut short");

	int r = consume(file, &in, err);
	buf_consume(body, buf_len(body) - in.len);
	return r;
}

/* A form could write the same file again and again, so the sum has a limit of its own. */
static int unpack(struct file_job *file, struct error *err)
{
	struct upload *upload = file->upload;
	struct buf *body = &file->job->body;
	size_t before = buf_len(body);
	int r = gunzip_next(upload->gunzip, body, UNPACK_SIZE, err);

	upload->has_packed_bytes = r > 0;
	upload->unpacked += buf_len(body) - before;
	if (r >= 0 && upload->unpacked > upload->unpacked_max)
		return error_set(
			err, -ENOSPC,
			"the body unpacks to more than the disk limit (%s); raise that with "
			"`hutch serve --disk`",
			limit_format(LIMIT_DISK, upload->unpacked_max).text);
	return MIN(r, 0);
}

static bool is_held_up(const struct file_job *file)
{
	return file->upload->awaiting_result ||
	       (file->job->call && call_congested(file->job->call));
}

static void on_turn(struct timer *timer)
{
	continue_upload(CONTAINER_OF(timer, struct upload, turn)->job);
}

static void answer(struct file_job *file)
{
	buf_add(&file->gathered, file->count == 0 ? SPAN("[]") : SPAN("]"));
	http_respond(file->job->exchange, 200, "application/json", buf_span(&file->gathered));
	job_free(file->job);
}

static void continue_upload(void *owner)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;
	struct upload *upload = file->upload;
	struct error err;
	int r = consume_body(file, &err);

	for (int i = 0; r == 0 && upload->has_packed_bytes && !is_held_up(file); i++) {
		if (i == UNPACKS_IN_A_TURN) {
			timer_start(&upload->turn, 0, on_turn);
			break;
		}
		r = unpack(file, &err) ?: consume_body(file, &err);
	}
	if (r < 0)
		file_job_fail(file, &err);
	else if (!has_ended(upload) || upload->awaiting_result)
		http_pause_body(job->exchange, upload->has_packed_bytes || is_held_up(file));
	else if (upload->is_form && upload->form.state != MULTIPART_ENDED)
		job_fail(job, 400, "malformed multipart body: it ends before its last boundary");
	else
		answer(file);
}

static void on_body(void *owner, struct span bytes)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;
	struct error err;

	if (file->upload->gunzip) {
		gunzip_feed(file->upload->gunzip, bytes);
		file->upload->has_packed_bytes = true;
	} else if (buf_len(&job->body) == 0 && consume(file, &bytes, &err) < 0) {
		file_job_fail(file, &err);
		return;
	} else {
		/* Only what could not be passed on at once is copied. */
		buf_add(&job->body, bytes);
	}
	continue_upload(job);
}

static void on_progress(void *owner, struct span none)
{
	struct e2b_job *job = owner;
	struct error err;

	if (check_room(job->state, 0, &err) < 0)
		file_job_fail(job->state, &err);
}

static void on_body_end(void *owner)
{
	struct file_job *file = ((struct e2b_job *)owner)->state;

	file->upload->body_ended = true;
	continue_upload(owner);
}

static int read_head(struct file_job *file, struct error *err)
{
	const struct http_request *request = http_request(file->job->exchange);
	struct span encoding = http_header(request, "Content-Encoding");
	struct upload *upload = file->upload;

	if (span_is_nocase(encoding, "gzip"))
		upload->gunzip = gunzip_new();
	else if (encoding.len > 0 && !span_is_nocase(encoding, "identity"))
		return error_set(err, -EINVAL, "the Content-Encoding must be gzip, or none");
	/* A volume takes any body as it is. */
	if (file->visit.volume)
		return 0;
	upload->is_form = span_is_nocase(http_media_type(request), "multipart/form-data");
	if (upload->is_form)
		return multipart_init(&upload->form, http_header(request, "Content-Type"), err);
	if (!span_is_nocase(http_media_type(request), BINARY_TYPE))
		return error_set(err, -EINVAL,
		                 "the Content-Type must be multipart/form-data or " BINARY_TYPE);
	return 0;
}

static void begin_upload(struct file_job *file)
{
	const struct http_request *head = http_request(file->job->exchange);
	struct upload *upload = file->upload;
	struct error err;

	file->wants_lane = !upload->is_form && !upload->gunzip && head->framing == HTTP_BY_LENGTH &&
	                   head->length >= LANE_BYTES_MIN;
	file->request.length = (struct file_number){ file->wants_lane, head->length };
	job_read_body(file->job, on_body, on_body_end);
	if (!upload->is_form && begin_file(file, file->path, &err) < 0) {
		file_job_fail(file, &err);
	} else if (file->lane.is_open) {
		job_read_body(file->job, on_progress, on_body_end);
		http_splice_body(file->job->exchange, TAKE_FD(file->lane.fd));
	}
}

void file_job_upload(struct file_job *file)
{
	struct error err;

	file->upload = NEW(struct upload);
	file->upload->job = file->job;
	file->upload->unpacked_max = fleet_ceiling(file->job->fleet)->of[LIMIT_DISK];
	if (read_head(file, &err) < 0)
		file_job_fail(file, &err);
	else
		file_job_weigh(file, begin_upload);
}
