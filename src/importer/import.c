#include "importer/import.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "importer/batch.h"
#include "importer/folder.h"
#include "importer/layout.h"
#include "importer/registry/registry.h"
#include "importer/settle.h"
#include "importer/unpack/place.h"
#include "layers/importer.h"

#define REGISTRY_PREFIX "docker://"

struct import {
	const struct template_store *store;
	const struct import_request *request;
	struct progress progress;
	struct oci_image image;
	struct layer layers[TEMPLATE_LAYERS_MAX];
	struct batch_job jobs[TEMPLATE_LAYERS_MAX], whole;
};

static struct sha256_text id_of(const char *context, const char *id)
{
	AUTO_FREE char *text = xformat("%s %s", context, id);

	return sha256_of(span_of(text));
}

/*
 * A layer that was unpacked with one id has lost its owners, so it must not serve a range later.
 * And a stored layer is not fetched again, so one tenant's must not serve another, who may know
 * nothing of it but its digest.
 */
static struct sha256_text own_id(const struct import *import, struct sha256_text diff_id)
{
	const struct template_store *store = import->store;
	AUTO_FREE char *owner = store->owner ? xformat("owner %s", store->owner) : NULL;

	if (owner)
		diff_id = id_of(owner, diff_id.text);
	return store->ids.kind == IDS_SINGLE ? id_of("one id", diff_id.text) : diff_id;
}

/* For a layer that was settled, and so stands only on these lower ones. */
static struct sha256_text stacked_id(const struct import *import, size_t index)
{
	struct sha256_text id = { "" };

	for (size_t i = 0; i <= index; i++)
		id = id_of(id.text, own_id(import, import->image.layers[i].diff_id).text);
	return id;
}

static int run_batch(struct import *import, struct batch *batch, struct error *err)
{
	batch->store = import->store;
	batch->most = import->request->most;
	batch->is_for_client = import->request->out != NULL;
	batch->progress = &import->progress;
	return batch_run(batch, err);
}

static int commit_layer(struct import *import, size_t index, struct error *err)
{
	const struct sha256_text diff_id = import->image.layers[index].diff_id;
	struct batch_job *job = &import->jobs[index];
	bool is_stacked = job->report.needs_settling;
	int r = 0;

	if (strcmp(job->report.diff_id.text, diff_id.text) != 0)
		return error_set(err, -EBADMSG,
		                 "it is corrupt: its tar has the digest sha256:%s, and the image's "
		                 "configuration says sha256:%s",
		                 job->report.diff_id.text, diff_id.text);
	if (is_stacked && (r = settle_layer(&job->draft, import->layers, index, err)) < 0)
		return r;

	const struct sha256_text id =
		is_stacked ? stacked_id(import, index) : own_id(import, diff_id);
	return layer_draft_commit(&job->draft, id.text, &import->layers[index], err);
}

static int take_layers(struct import *import, struct source *source, struct error *err)
{
	const struct template_store *store = import->store;
	struct oci_image *image = &import->image;
	struct batch batch = { .source = source,
		               .jobs = import->jobs,
		               .count = image->layer_count };

	for (size_t i = 0; i < image->layer_count; i++) {
		const struct sha256_text id = own_id(import, image->layers[i].diff_id);

		if (layer_open(store, id.text, &import->layers[i], err) < 0 &&
		    layer_open(store, stacked_id(import, i).text, &import->layers[i], err) < 0)
			import->jobs[i].blob = &image->layers[i].blob;
	}

	int r = run_batch(import, &batch, err);
	for (size_t i = 0; r == 0 && i < image->layer_count; i++) {
		if (import->jobs[i].blob && (r = commit_layer(import, i, err)) < 0)
			batch.failed = &import->jobs[i];
		else
			strv_add(&image->record.layers, import->layers[i].id);
	}
	if (batch.failed)
		error_prefix(err, "layer %td of %zu", batch.failed - import->jobs + 1,
		             image->layer_count);
	return r;
}

static int take_layout(struct import *import, int dir_fd, struct error *err)
{
	struct layout layout;
	int r = layout_read(&layout, dir_fd, import->request->image, &import->image, err);

	return r < 0 ? r : take_layers(import, &layout.source, err);
}

static int move_down(void *context, struct error *err)
{
	int fd = ((const struct layer_draft *)context)->fd;

	if (renameat(fd, LAYER_TREE, fd, UPLOAD_FOLDER) < 0 || mkdirat(fd, LAYER_TREE, 0755) < 0 ||
	    fchmodat(fd, LAYER_TREE, 0755, 0) < 0 ||
	    renameat(fd, UPLOAD_FOLDER, fd, LAYER_TREE "/" UPLOAD_FOLDER) < 0)
		return error_errno(err, "cannot arrange its files");
	return 0;
}

static int commit_whole(struct import *import, const char *id, struct error *err)
{
	int r = layer_draft_commit(&import->whole.draft, id, &import->layers[0], err);

	if (r == 0)
		strv_add(&import->image.record.layers, import->layers[0].id);
	return r;
}

/* A tarball may turn out to hold an image. Unpacking it first spares a second reader of tar. */
static int take_whole(struct import *import, struct source *source, uint64_t size,
                      struct error *err)
{
	const struct blob blob = { .size = size };
	struct batch_job *job = &import->whole;
	struct batch batch = { .source = source, .is_whole = true, .jobs = job, .count = 1 };

	job->blob = &blob;
	int r = run_batch(import, &batch, err);
	job->blob = NULL;
	if (r < 0)
		return r;
	if (import->request->is_upload) {
		r = template_store_run_inside(import->store, move_down, &job->draft, err);
		return r < 0 ? r : commit_whole(import, NULL, err);
	}

	AUTO_CLOSE int fd = place_open_child(job->draft.fd, LAYER_TREE);
	if (fd >= 0 && layout_is_at(fd)) {
		job->report = (struct unpack_report){ 0 };
		r = layout_open_up(import->store, fd, err);
		return r < 0 ? r : take_layout(import, fd, err);
	}
	if (import->request->image || import->request->platform)
		return error_set(
			err, -EINVAL,
			"it is a root file system, which has nothing for --image or --platform "
			"to choose from");

	const struct sha256_text id = id_of("whole", own_id(import, job->report.diff_id).text);
	return commit_whole(import, id.text, err);
}

static int take_path(struct import *import, const char *path, struct error *err)
{
	bool is_stdin = strcmp(path, "-") == 0;
	AUTO_CLOSE int fd = is_stdin ? dup(STDIN_FILENO) : fd_open(AT_FDCWD, path, O_RDONLY, 0);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return error_errno(err, "cannot open it");
	import->image.record.source = is_stdin ? xstrdup("stdin") : realpath(path, NULL);
	if (isatty(fd))
		return error_set(err, -EINVAL, "it is a terminal; pipe a tar into hutch");
	if (!S_ISDIR(st.st_mode)) {
		struct stream_source stream = stream_source_of(fd);
		bool has_size = S_ISREG(st.st_mode) && !is_stdin;

		return take_whole(import, &stream.source,
		                  has_size ? (uint64_t)st.st_size : BLOB_SIZE_UNKNOWN, err);
	}
	if (layout_is_at(fd))
		return take_layout(import, fd, err);

	struct folder_source folder = folder_source_of(path, import->store);
	return take_whole(import, &folder.source, BLOB_SIZE_UNKNOWN, err);
}

static int take_reference(struct import *import, const char *text, struct error *err)
{
	AUTO_REFERENCE struct reference reference = { 0 };
	int r = reference_parse(text, &reference, err);

	if (r < 0)
		return r;
	if (import->request->image)
		return error_set(err, -EINVAL,
		                 "--image is for archives; give the tag in the reference");

	const struct blob top = { reference.digest, BLOB_SIZE_UNKNOWN,
		                  *reference.digest.text ? NULL : reference.tag, true };
	AUTO_REGISTRY struct registry registry = { 0 };
	const struct registry_access access = { import->request->plain_http,
		                                import->request->network, import->request->login,
		                                import->store->owner != NULL };
	if ((r = registry_init(&registry, &reference, &access, err)) < 0 ||
	    (r = oci_read(&import->image, &registry.source, &top, err)) < 0)
		return r;
	import->image.record.source =
		xformat("%s/%s%s%s@sha256:%s", reference.host, reference.repository,
	                reference.tag ? ":" : "", reference.tag ?: "", import->image.digest.text);
	registry_hang_up(&registry);
	return take_layers(import, &registry.source, err);
}

/* What looks like a file is never asked of a registry, even if it is missing. */
static bool is_path(const char *source)
{
	static const char *const endings[] = { ".tar", ".tgz", ".gz", ".zst", ".xz", ".bz2", "/" };

	ARRAY_EACH(ending, endings) {
		if (span_ends_with(span_of(source), *ending))
			return true;
	}
	return strchr("/.-~", source[0]) || access(source, F_OK) == 0;
}

static void tell_outcome(const struct import *import)
{
	const struct template_record *record = &import->image.record;
	struct unpack_report sum = import->whole.report;

	ARRAY_EACH(job, import->jobs) {
		sum.owners += job->report.owners;
		sum.attributes += job->report.attributes;
	}
	if (sum.owners > 0)
		log_line("files whose owner or group is above %d now belong to 65534: %" PRIu64,
		         IDS_PER_RANGE - 1, sum.owners);
	if (sum.attributes > 0)
		log_line("extended attributes that the file system did not take: %" PRIu64,
		         sum.attributes);
	if (!import->request->is_quiet)
		log_line("imported %s: %zu layer%s, %.1f MiB", import->request->name,
		         record->layers.count, record->layers.count == 1 ? "" : "s",
		         (double)template_measure(import->store, record) / MIB);
}

int import_template(const struct template_store *store, const struct import_request *request,
                    struct error *err)
{
	AUTO_FREE struct import *import = NEW(struct import);
	struct span source = span_of(request->source);
	bool is_reference = span_take_prefix(&source, REGISTRY_PREFIX) || !is_path(source.data);

	import->store = store;
	import->request = request;
	import->progress = (struct progress){ source.data, request->is_quiet };
	import->image.platform = request->platform;

	int r = is_reference ? take_reference(import, source.data, err)
	                     : take_path(import, source.data, err);
	import->image.record.level = request->level;
	if (r == 0)
		r = request->out
		            ? template_save_unnamed(store, &import->image.record, request->out, err)
		            : template_save(store, request->name, &import->image.record, err);
	if (r == 0)
		tell_outcome(import);
	else if (request->is_upload)
		error_prefix(err, "cannot unpack the upload");
	else
		error_prefix(err, "cannot import %.200s", source.data);
	for (size_t i = 0; i < TEMPLATE_LAYERS_MAX; i++) {
		layer_draft_done(&import->jobs[i].draft);
		layer_done(&import->layers[i]);
	}
	layer_draft_done(&import->whole.draft);
	oci_done(&import->image);
	return r;
}
