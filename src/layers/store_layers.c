/* Layers, their drafts, and the step cache. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/linux.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "layers/store_internal.h"

/* In a draft: what becomes the layer's folder. */
#define SEALED ".sealed"

bool layer_id_is_valid(const char *id)
{
	return strlen(id) == LAYER_ID_SIZE - 1 && strspn(id, ALPHABET_HEX) == LAYER_ID_SIZE - 1;
}

/* The caller has the store's lock. */
static int open_locked(const struct template_store *store, const char *id, struct layer *out,
                       struct error *err)
{
	AUTO_FREE char *folder = xformat(STORE_LAYERS "/%s", id);
	int fd = layer_id_is_valid(id) ? store_lock(store, folder, LOCK_SH) : -ENOENT;

	if (fd < 0)
		return error_sys(err, fd, "cannot open the layer %s/%s", store->path, folder);
	*out = (struct layer){ .path = xformat("%s/%s/" LAYER_TREE, store->path, folder),
		               .lock_fd = fd };
	snprintf(out->id, sizeof(out->id), "%s", id);
	return 0;
}

int layer_open(const struct template_store *store, const char *id, struct layer *out,
               struct error *err)
{
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);

	if (lock_fd < 0)
		return error_sys(err, lock_fd, "cannot lock %s", store->path);
	return open_locked(store, id, out, err);
}

void layer_done(struct layer *layer)
{
	if (layer->path)
		fd_close(&layer->lock_fd);
	free(TAKE_PTR(layer->path));
}

static int furnish(void *context, struct error *err)
{
	const struct layer_draft *draft = context;
	const struct ids *ids = &draft->store->ids;
	bool is_inside = ids->kind == IDS_SUBORDINATE, is_single = ids->kind == IDS_SINGLE;
	uid_t uid = is_inside ? 0 : is_single ? ids->uid : ids->uid_base;
	gid_t gid = is_inside ? 0 : is_single ? ids->gid : ids->gid_base;

	/* Both the caller and the sandbox's root work in it. No one else gets this far. */
	if (fchmod(draft->fd, 0777) < 0 || fchown(draft->fd, uid, gid) < 0 ||
	    mkdirat(draft->fd, LAYER_TREE, 0755) < 0 ||
	    fchmodat(draft->fd, LAYER_TREE, 0755, 0) < 0 ||
	    fchownat(draft->fd, LAYER_TREE, uid, gid, 0) < 0)
		return error_errno(err, "cannot prepare %s", draft->path);
	return 0;
}

int layer_draft_new(const struct template_store *store, struct layer_draft *out, struct error *err)
{
	AUTO_FREE char *name = store_work_name();
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	int r = lock_fd < 0 ? lock_fd : sys_result(mkdirat(store->fd, name, 0700));

	if (r < 0 || (r = store_lock(store, name, LOCK_EX)) < 0)
		return error_sys(err, r, "cannot create a folder in %s", store->path);
	fd_close(&lock_fd);
	*out = (struct layer_draft){ store, path_resolve(store->path, name), r };
	if (store->ids.kind == IDS_SUBORDINATE)
		return template_store_run_inside(store, furnish, out, err);
	return furnish(out, err);
}

bool layer_is_own(const struct template_store *store, const char *id)
{
	AUTO_FREE char *path = xformat(STORE_LAYERS "/%s/" LAYER_OWNER, id);
	AUTO_BUF struct buf owner = { 0 };

	file_read(store->fd, path, &owner, KIB);
	return strcmp(buf_string(&owner), store->owner ?: "") == 0;
}

uint64_t layer_measure(const struct template_store *store, const char *id)
{
	AUTO_FREE char *path = xformat(STORE_LAYERS "/%s/" LAYER_BYTES, id);
	uint64_t bytes;

	return file_read_number(store->fd, path, "", &bytes) ? bytes : 0;
}

static int write_note(int folder_fd, const char *name, const char *text)
{
	AUTO_CLOSE int fd = fd_open(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0644);

	return fd < 0 ? fd : fd_write_all(fd, span_of(text)) ?: sys_result(fchmod(fd, 0644));
}

static int seal(void *context, struct error *err)
{
	const struct layer_draft *draft = context;
	AUTO_CLOSE int fd = fd_open(draft->fd, SEALED, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	int r = fd < 0 ? fd : sys_result(renameat(draft->fd, LAYER_TREE, fd, LAYER_TREE));

	if (r == 0) {
		AUTO_FREE char *line = xformat("%" PRIu64 "\n", tree_measure(fd, LAYER_TREE));

		r = write_note(fd, LAYER_BYTES, line);
	}
	if (r == 0 && draft->store->owner)
		r = write_note(fd, LAYER_OWNER, draft->store->owner);
	if (r == 0)
		r = tree_sync(fd);
	return r < 0 ? error_sys(err, r, "cannot write a layer to %s", draft->store->path) : 0;
}

int layer_draft_commit(struct layer_draft *draft, const char *id, struct layer *out,
                       struct error *err)
{
	const struct template_store *store = draft->store;
	char random_id[LAYER_ID_SIZE];

	text_random(random_id, sizeof(random_id), ALPHABET_HEX);
	id = id ?: random_id;
	if (!layer_id_is_valid(id))
		return error_set(err, -EINVAL, "'%s' is not a layer's id", id);
	if (mkdirat(draft->fd, SEALED, 0755) < 0 || fchmodat(draft->fd, SEALED, 0755, 0) < 0)
		return error_errno(err, "cannot write to %s", draft->path);
	int r = store_run_with_access(store, seal, draft, err);
	if (r < 0)
		return r;

	AUTO_FREE char *folder = xformat(STORE_LAYERS "/%s", id);
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	r = lock_fd < 0 ? lock_fd : sys_result(renameat(draft->fd, SEALED, store->fd, folder));
	/* Another import may have been faster. */
	if (r == 0 || r == -ENOTEMPTY || r == -EEXIST)
		r = store_sync_folder(store, STORE_LAYERS);
	if (r < 0)
		return error_sys(err, r, "cannot add a layer to %s", store->path);
	return open_locked(store, id, out, err);
}

void layer_draft_done(struct layer_draft *draft)
{
	struct error ignored; /* the next collection tries again, and reports it */

	if (!draft->path)
		return;
	AUTO_CLOSE int work_fd = fd_open(draft->store->fd, STORE_WORK, O_PATH | O_DIRECTORY, 0);
	template_store_remove_tree(draft->store, work_fd, path_name(draft->path), &ignored);
	fd_close(&draft->fd);
	free(TAKE_PTR(draft->path));
}

int step_cache_get(const struct template_store *store, const char *key, struct layer *out,
                   struct error *err)
{
	AUTO_FREE char *path = xformat(STORE_STEPS "/%s", key);
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	AUTO_BUF struct buf id = { 0 };
	int r = layer_id_is_valid(key) ? lock_fd : -EINVAL;

	if (r < 0 || (r = file_read(store->fd, path, &id, KIB)) < 0)
		return error_sys(err, r, "cannot read %s/%s", store->path, path);
	utimensat(store->fd, path, NULL, 0);
	return open_locked(store, buf_string(&id), out, err);
}

int step_cache_put(const struct template_store *store, const char *key, const struct layer *layer,
                   struct error *err)
{
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	int r = layer_id_is_valid(key) ? lock_fd : -EINVAL;

	if (r < 0 || (r = store_write(store, STORE_STEPS, key, span_of(layer->id))) < 0)
		return error_sys(err, r, "cannot record a step in %s", store->path);
	return 0;
}
