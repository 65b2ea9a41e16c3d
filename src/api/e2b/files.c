/* envd's /files. */
#include <ctype.h>

#include "api/e2b/file_job.h"
#include "api/e2b/signature.h"
#include "base/alloc.h"

#define METADATA_HEADER "X-Metadata-"
#define METADATA_KEY_MAX 246

static json_t *describe_written(const struct file_entry *entry)
{
	return json_pack("{s:o, s:s, s:o}", "name", file_entry_name(entry), "type", "file", "path",
	                 json_text(entry->path));
}

static void download(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = file_job_new(job, VERB_READ, 0, NULL);

	if (!http_query(http_request(job->exchange)->query, "path", &file->path) || !file->path) {
		job_fail(job, 400, "the query needs a well-formed `path`");
		return;
	}
	file->request.path = file->path;
	file_job_download(file);
}

static bool is_printable(struct span text)
{
	for (uint8_t byte; span_take_u8(&text, &byte);)
		if (byte < ' ' || byte > '~')
			return false;
	return true;
}

/* Of two headers with one key, the first counts. */
static void add_metadata(struct strv *metadata, struct span key, struct span value)
{
	AUTO_BUF struct buf pair = { 0 };

	for (uint8_t byte; span_take_u8(&key, &byte);)
		buf_add_u8(&pair, (uint8_t)tolower(byte));
	buf_add_u8(&pair, ':');
	for (size_t i = 0; i < metadata->count; i++)
		if (span_equal(span_head(span_of(metadata->items[i]), buf_len(&pair)),
		               buf_span(&pair)))
			return;
	buf_add(&pair, value);
	strv_add(metadata, buf_string(&pair));
}

static int read_metadata(const struct http_request *request, struct strv *out, struct error *err)
{
	size_t total = 0;

	for (size_t i = 0; i < request->header_count; i++) {
		struct span key = request->headers[i].name, value = request->headers[i].value,
			    start;

		if (!span_take(&key, strlen(METADATA_HEADER), &start) ||
		    !span_is_nocase(start, METADATA_HEADER))
			continue;
		if (key.len == 0 || key.len > METADATA_KEY_MAX || !is_printable(value))
			return error_set(err, -EINVAL,
			                 "metadata '%.*s': a key has 1 to %d bytes, and a value is "
			                 "printable ASCII",
			                 SPAN_SHOWN(key), METADATA_KEY_MAX);
		total += strlen(METADATA_PREFIX) + key.len + value.len;
		add_metadata(out, key, value);
	}
	if (total > METADATA_MAX)
		return error_set(err, -EINVAL, "a file's metadata has at most %d bytes in all",
		                 METADATA_MAX);
	return 0;
}

static void upload(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct file_job *file = file_job_new(job, VERB_WRITE, FILE_MAKES_PARENTS, describe_written);
	const struct http_request *request = http_request(job->exchange);
	struct error err;

	if (!http_query(request->query, "path", &file->path))
		job_fail(job, 400, "the query's `path` is malformed");
	else if (read_metadata(request, &file->metadata, &err) < 0)
		job_fail_with(job, &err);
	else
		file_job_upload(file);
}

/* A signed URL names no sandbox, and so comes to the control plane. */
const struct route e2b_file_routes[] = {
	{ CONTROL | ENVD, "GET", "/files", download, .guard = signature_guard },
	{ CONTROL | ENVD, "HEAD", "/files", download, .guard = signature_guard },
	{ CONTROL | ENVD, "POST", "/files", upload, .guard = signature_guard },
	{ 0 },
};
