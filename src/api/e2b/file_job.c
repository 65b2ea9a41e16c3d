#include "api/e2b/file_job.h"

#include "base/alloc.h"

#define BLOCK_BYTES (4 * KIB)
#define JSON_TYPE "application/json"
/* A list that is shorter goes out whole, so that a failure can still be put into words. */
#define GATHERED_MAX (256 * KIB)

static void file_job_free(void *state)
{
	struct file_job *file = state;

	lane_done(&file->lane);
	upload_free(file->upload);
	volume_leave(&file->visit);
	json_decref(file->result);
	buf_done(&file->gathered);
	strv_done(&file->metadata);
	free(file->path);
	free(file);
}

static bool is_cut_off(struct file_job *file)
{
	struct e2b_job *job = file->job;

	if (!job->streaming || job->dialect != DIALECT_RPC)
		return false;
	http_abort(job->exchange);
	job_free(job);
	return true;
}

void file_job_fail(struct file_job *file, const struct error *err)
{
	if (is_cut_off(file))
		return;
	if (err->code == -ESHUTDOWN)
		job_fail_sandbox_gone(file->job);
	else
		job_fail_with(file->job, err);
}

void file_job_fail_call(struct file_job *file, const struct call_end *end)
{
	if (!is_cut_off(file))
		job_fail_call(file->job, end);
}

static void on_ousted(struct volume_visit *visit)
{
	job_fail(CONTAINER_OF(visit, struct file_job, visit)->job, 404,
	         "the volume has been deleted");
}

static void on_visit_done(struct volume_visit *visit, const struct error *err)
{
	struct file_job *file = CONTAINER_OF(visit, struct file_job, visit);

	http_pause_body(file->job->exchange, false);
	if (err)
		file_job_fail(file, err);
	else
		file->proceed(file);
}

struct file_job *file_job_new(struct e2b_job *job, enum file_verb verb, unsigned flags,
                              json_t *(*describe)(const struct file_entry *entry))
{
	struct file_job *file = NEW(struct file_job);

	file->job = job;
	file->visit.done = on_visit_done;
	file->visit.ousted = on_ousted;
	file->request = (struct file_request){ verb, flags };
	file->describe = describe;
	job->state = file;
	job->free_state = file_job_free;
	return file;
}

int file_job_call(struct file_job *file, const struct call_ops *ops, struct error *err)
{
	struct e2b_job *job = file->job;
	struct call_target target = job_target(job, NULL, ops);
	AUTO_FDS struct fds fds = { 0 };

	if (file->visit.volume) {
		if (volume_open_channel(file->visit.volume, &target.channel, err) < 0)
			return err->code;
	} else if (!(target.sandbox = fleet_find(job->fleet, job->sandbox_id))) {
		return error_set(err, -ESHUTDOWN, "the sandbox has ended");
	} else if (file->wants_lane && http_can_splice(job->exchange) &&
	           lane_open(&file->lane, target.sandbox, file->request.verb, &fds)) {
		target.fds = &fds;
	}
	return call_file(&target, &file->request, err);
}

/* If the sandbox has ended, the call will say so. */
static void on_rechecked(struct sandbox_waiter *waiter, struct sandbox *sandbox,
                         const struct error *err)
{
	struct file_job *file = CONTAINER_OF(waiter, struct e2b_job, waiter)->state;

	on_visit_done(&file->visit, NULL);
}

void file_job_weigh(struct file_job *file, void (*proceed)(struct file_job *file))
{
	struct e2b_job *job = file->job;
	struct sandbox *sandbox =
		file->visit.volume ? NULL : fleet_find(job->fleet, job->sandbox_id);

	file->proceed = proceed;
	job->waiter.done = on_rechecked;
	if (file->visit.volume ? volume_reweigh(&file->visit)
	                       : sandbox && sandbox_recheck_room(sandbox, &job->waiter))
		http_pause_body(job->exchange, true);
	else
		proceed(file);
}

int file_job_charge_path(struct file_job *file, struct error *err)
{
	struct span rest = span_of(file->path), part;
	uint64_t bytes = 0;

	while (span_take_item(&rest, '/', &part))
		bytes += part.len > 0 ? BLOCK_BYTES : 0;
	return volume_charge(file->visit.volume, bytes, err);
}

void file_job_keep_entry(void *owner, const struct file_entry *entry)
{
	struct file_job *file = ((struct e2b_job *)owner)->state;

	json_decref(file->result);
	file->result = file->describe(entry);
}

static void on_listed(void *owner, const struct file_entry *entry)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;
	AUTO_JSON json_t *item = file->describe(entry);

	if (file->count++ > 0)
		buf_add_u8(&file->gathered, ',');
	json_add(&file->gathered, item);
	if (buf_len(&file->gathered) > GATHERED_MAX) {
		job_stream(job, JSON_TYPE, buf_span(&file->gathered));
		buf_done(&file->gathered);
	}
}

static void on_list_ended(void *owner, const struct call_end *end)
{
	struct e2b_job *job = owner;
	struct file_job *file = job->state;

	job->call = NULL;
	buf_add(&file->gathered, span_of(file->list_end));
	if (end->failure) {
		file_job_fail_call(file, end);
	} else if (job->streaming) {
		job_stream(job, JSON_TYPE, buf_span(&file->gathered));
		job_end_stream(job);
	} else {
		http_respond(job->exchange, 200, JSON_TYPE, buf_span(&file->gathered));
		job_free(job);
	}
}

void file_job_list(struct file_job *file, const char *start, const char *end)
{
	static const struct call_ops ops = { .file = on_listed, .ended = on_list_ended };
	struct error err;

	buf_add(&file->gathered, span_of(start));
	file->list_end = end;
	if (file_job_call(file, &ops, &err) < 0)
		file_job_fail(file, &err);
}

json_t *file_entry_name(const struct file_entry *entry)
{
	struct span rest = entry->path, skipped;

	while (span_take_until(&rest, '/', &skipped))
		;
	return json_text(rest.len > 0 ? rest : entry->path);
}

json_t *file_entry_metadata(const struct file_entry *entry)
{
	struct span rest = entry->fields, key, value;
	json_t *metadata = NULL;

	while (file_take_metadata(&rest, &key, &value)) {
		AUTO_JSON json_t *name = json_text(key);

		metadata = metadata ?: json_object();
		json_object_set_new(metadata, json_string_value(name), json_text(value));
	}
	return metadata;
}
