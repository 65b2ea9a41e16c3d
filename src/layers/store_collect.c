/*
 * Collection. Under the store's lock it only chooses, and moves what it chose to the work folder,
 * so sandboxes that start meanwhile wait for a few renames and not for the removal of trees.
 */
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/json.h"
#include "base/limits.h"
#include "layers/store_internal.h"

#define DAY_S (24L * 60 * 60)

/* A layer costs each collection some time, however small it is. */
#define LAYER_BYTES_LEAST MIB

enum steps_kept {
	RECENT_STEPS,
	OTHER_OWNERS_STEPS,
	NO_STEPS,
};

struct collection {
	const struct template_store *store;
	enum steps_kept steps_kept;
	json_t *kept; /* a set of the ids of records and layers */
	uint64_t own_bytes;
};

typedef int visit_fn(struct collection *collection, const char *path, const char *name,
                     struct error *err);

/* A folder that cannot be read whole must not pass for one that keeps nothing. */
static int visit_each(struct collection *collection, const char *folder, visit_fn *visit,
                      struct error *err)
{
	AUTO_DIR DIR *dir = dir_open(collection->store->fd, folder);

	for (struct dirent *entry; dir && (errno = 0, entry = dir_next(dir));) {
		AUTO_FREE char *path = xformat("%s/%s", folder, entry->d_name);
		int r = visit(collection, path, entry->d_name, err);

		if (r < 0)
			return r;
	}
	return errno ? error_errno(err, "cannot list %s/%s", collection->store->path, folder) : 0;
}

static void keep(struct collection *collection, const char *id)
{
	json_object_set_new_nocheck(collection->kept, id, json_true());
}

static bool is_wanted(const struct collection *collection, const char *path, const char *id)
{
	if (json_object_get(collection->kept, id))
		return true;

	AUTO_CLOSE int fd = store_lock(collection->store, path, LOCK_EX | LOCK_NB);
	return fd < 0;
}

static int keep_target(struct collection *collection, const char *path, const char *name,
                       struct error *err)
{
	AUTO_BUF struct buf id = { 0 };
	int r = file_read(collection->store->fd, path, &id, KIB);

	if (r < 0)
		return error_sys(err, r, "cannot read %s/%s", collection->store->path, path);
	AUTO_FREE char *word = span_dup(span_head(buf_span(&id), strcspn(buf_string(&id), " ")));
	keep(collection, word);
	return 0;
}

static int visit_name(struct collection *collection, const char *path, const char *name,
                      struct error *err)
{
	return name[0] == OWNER_MARK[0] ? visit_each(collection, path, keep_target, err)
	                                : keep_target(collection, path, name, err);
}

/* One whose layer stays in any case costs nothing, so records are visited before this. */
static bool is_step_kept(const struct collection *collection, const char *path)
{
	const struct template_store *store = collection->store;
	AUTO_BUF struct buf id = { 0 };
	struct stat st;

	if (collection->steps_kept == NO_STEPS || fstatat(store->fd, path, &st, 0) < 0 ||
	    st.st_mtime <= time(NULL) - STEP_KEPT_DAYS * DAY_S)
		return false;
	if (collection->steps_kept == RECENT_STEPS || file_read(store->fd, path, &id, KIB) < 0)
		return true;

	AUTO_FREE char *layer = xformat(STORE_LAYERS "/%s", buf_string(&id));
	return !layer_is_own(store, buf_string(&id)) ||
	       is_wanted(collection, layer, buf_string(&id));
}

static int visit_step(struct collection *collection, const char *path, const char *name,
                      struct error *err)
{
	if (is_step_kept(collection, path))
		return keep_target(collection, path, name, err);
	unlinkat(collection->store->fd, path, 0);
	return 0;
}

static int visit_record(struct collection *collection, const char *path, const char *id,
                        struct error *err)
{
	AUTO_TEMPLATE_RECORD struct template_record record = { 0 };
	struct stat st;

	/* In this order: whoever pins a record has it locked until the pin is there. */
	if (!is_wanted(collection, path, id) && fstatat(collection->store->fd, path, &st, 0) == 0 &&
	    st.st_nlink == 1) {
		unlinkat(collection->store->fd, path, 0);
		return 0;
	}
	int r = record_read(collection->store, id, &record, err);
	for (size_t i = 0; i < record.layers.count; i++)
		keep(collection, record.layers.items[i]);
	return r;
}

static int visit_layer(struct collection *collection, const char *path, const char *id,
                       struct error *err)
{
	const struct template_store *store = collection->store;
	AUTO_FREE char *grave = store_work_name();

	if (is_wanted(collection, path, id) || renameat(store->fd, path, store->fd, grave) == 0)
		return 0;
	return error_errno(err, "cannot remove %s/%s", store->path, path);
}

static int choose(struct collection *collection, struct error *err)
{
	const struct template_store *store = collection->store;
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_EX);
	int r;

	if (lock_fd < 0)
		return error_sys(err, lock_fd, "cannot lock %s", store->path);
	if ((r = visit_each(collection, STORE_NAMES, visit_name, err)) < 0 ||
	    (r = visit_each(collection, STORE_RECORDS, visit_record, err)) < 0 ||
	    (r = visit_each(collection, STORE_STEPS, visit_step, err)) < 0)
		return r;
	return visit_each(collection, STORE_LAYERS, visit_layer, err);
}

static int visit_work(struct collection *collection, const char *path, const char *name,
                      struct error *err)
{
	const struct template_store *store = collection->store;
	AUTO_CLOSE int store_lock_fd = store_lock(store, ".", LOCK_EX);
	AUTO_CLOSE int lock_fd = store_lock(store, path, LOCK_EX | LOCK_NB);

	if (store_lock_fd < 0 || lock_fd < 0)
		return 0;
	fd_close(&store_lock_fd);

	/* Or a crash could bring a layer back with some of its files gone. */
	int r = store_sync_folder(store, STORE_LAYERS);
	AUTO_CLOSE int work_fd = fd_open(store->fd, STORE_WORK, O_PATH | O_DIRECTORY, 0);
	return r < 0 ? error_sys(err, r, "cannot write to %s", store->path)
	             : template_store_remove_tree(store, work_fd, name, err);
}

static int collect(const struct template_store *store, enum steps_kept steps_kept,
                   struct error *err)
{
	AUTO_JSON json_t *kept = json_object();
	struct collection collection = { store, steps_kept, kept };
	int r = choose(&collection, err);

	if (r == 0)
		r = visit_each(&collection, STORE_WORK, visit_work, err);
	if (r < 0)
		error_prefix(err, "unused layers were not removed");
	return r;
}

int template_store_collect(const struct template_store *store, bool drop_steps, struct error *err)
{
	return collect(store, drop_steps ? NO_STEPS : RECENT_STEPS, err);
}

static int weigh_layer(struct collection *collection, const char *path, const char *id,
                       struct error *err)
{
	if (layer_is_own(collection->store, id)) {
		uint64_t bytes = MAX(layer_measure(collection->store, id), LAYER_BYTES_LEAST);

		collection->own_bytes += MIN(bytes, UNLIMITED - collection->own_bytes);
	}
	return 0;
}

int template_store_fit(const struct template_store *store, uint64_t most, struct error *err)
{
	for (enum steps_kept next = RECENT_STEPS; most != UNLIMITED; next++) {
		struct collection scales = { store };
		int r = visit_each(&scales, STORE_LAYERS, weigh_layer, err);

		if (r < 0 || scales.own_bytes <= most)
			return r;
		if (next == NO_STEPS)
			return error_set(
				err, -EDQUOT,
				"the tenant's layers would take %.1f MiB, and may take %.1f; "
				"delete templates, and the sandboxes and snapshots made from "
				"them, or ask the operator to raise --max-template-disk",
				(double)scales.own_bytes / MIB, (double)most / MIB);
		if ((r = collect(store, next, err)) < 0)
			return r;
	}
	return 0;
}
