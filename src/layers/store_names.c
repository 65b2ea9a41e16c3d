/* The names that point at records: the operator's, and those of each other owner. */
#include <ctype.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/linux.h"
#include "layers/store_internal.h"

int template_name_parse(const char *text, char **out, struct error *err)
{
	const char *last = strrchr(text, '/') ?: text;
	size_t len = strlen(text);
	size_t spare = span_ends_with(span_of(text), ":latest") ? strlen(":latest") : 0;
	bool is_valid = len > 0 && len <= TEMPLATE_NAME_MAX + spare && isalnum((uint8_t)text[0]) &&
	                !strchr("/:@", text[len - 1]);

	for (const char *at = text; *at; at++)
		is_valid &= isalnum((uint8_t)*at) || strchr("._-/:@", *at);
	if (!is_valid)
		return error_set(
			err, -EINVAL,
			"'%.*s' cannot name a template; use NAME or NAME:TAG, with up to %d "
			"letters, digits and ._-/, and a letter or digit first",
			SPAN_SHOWN(span_of(text)), TEMPLATE_NAME_MAX);
	if (strcmp(text, "host") == 0 || strcmp(text, "host:latest") == 0)
		return error_set(
			err, -EINVAL,
			"'host' is the template made of this machine's own files, which is "
			"not stored; choose another name");
	*out = xformat("%s%s", text, strchr(last, ':') ? "" : ":latest");
	return 0;
}

struct span template_untagged(const char *name)
{
	return (struct span){ name, (size_t)(strrchr(name, ':') - name) };
}

/* A name's file has '+' for each '/'. */
static char *with_replaced(const char *text, char from, char to)
{
	char *copy = xstrdup(text);

	for (char *at = copy; (at = strchr(at, from));)
		*at = to;
	return copy;
}

static int fail_unknown(const char *name, struct error *err)
{
	return error_set(err, -ENOENT,
	                 "there is no template '%s'; `hutch template ls` lists those there are",
	                 name);
}

static char *folder_of(const char *owner)
{
	return owner ? xformat(STORE_NAMES "/" OWNER_MARK "%s", owner) : xstrdup(STORE_NAMES);
}

static char *path_of(const char *owner, const char *name)
{
	AUTO_FREE char *folder = folder_of(owner), *file = with_replaced(name, '/', '+');

	return xformat("%s/%s", folder, file);
}

struct target {
	char id[RECORD_ID_SIZE];
	bool is_public;
};

static int read_target(const struct template_store *store, const char *owner, const char *name,
                       struct target *out)
{
	AUTO_FREE char *path = path_of(owner, name);
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(store->fd, path, &text, KIB);

	*out = (struct target){ .is_public = !owner && buf_len(&text) < RECORD_ID_SIZE };
	if (r == 0)
		memcpy(out->id, buf_string(&text), MIN(buf_len(&text), sizeof(out->id) - 1));
	return r;
}

/* The caller has the store's lock. */
static int write_target(const struct template_store *store, const char *name, const char *id,
                        bool is_public, struct error *err)
{
	AUTO_FREE char *folder = folder_of(store->owner), *file = with_replaced(name, '/', '+');
	AUTO_FREE char *text = xformat("%s%s", id, is_public ? "" : NAME_PRIVATE);
	int r = 0;

	if (store->owner && mkdirat(store->fd, folder, 0700) == 0)
		r = store_sync_folder(store, STORE_NAMES);
	if (r < 0 || (r = store_write(store, folder, file, span_of(text))) < 0)
		return error_sys(err, r, "cannot save the template '%s' in %s", name, store->path);
	return 0;
}

/* The owner's own, or else the operator's if that is public. */
static int find_target(const struct template_store *store, const char *name, struct target *out)
{
	int r = read_target(store, store->owner, name, out);

	if (r == -ENOENT && store->owner && (r = read_target(store, NULL, name, out)) == 0 &&
	    !out->is_public)
		return -ENOENT;
	return r;
}

bool template_has_name(const struct template_store *store, const char *name, const char *record_id)
{
	struct target target;

	return find_target(store, name, &target) == 0 &&
	       (!record_id || strcmp(target.id, record_id) == 0);
}

int template_open(const struct template_store *store, const char *name, struct template_handle *out,
                  struct error *err)
{
	struct target target;

	*out = (struct template_handle){ .lock_fd = -1 };

	int r = template_name_parse(name, &out->name, err);
	if (r < 0)
		return r;

	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	if (lock_fd < 0)
		return error_sys(err, lock_fd, "cannot lock %s", store->path);
	r = find_target(store, out->name, &target);
	if (r == -ENOENT)
		return fail_unknown(name, err);
	if (r < 0)
		return error_sys(err, r, "cannot read the name '%s' in %s", name, store->path);
	out->is_public = target.is_public;
	if (record_open_locked(store, target.id, out, err) == 0)
		return 0;
	error_append(err, "; import or build '%s' again, or remove it", name);
	return err->code = -EBADMSG;
}

/* A template that has been published stays so, under every tag. */
static bool is_to_be_public(const struct template_store *store, const char *name)
{
	AUTO_STRV struct strv siblings = { 0 };
	struct target target;

	if (store->owner || !store->keeps_private)
		return !store->owner;
	template_list_tags(store, template_untagged(name), &siblings);
	for (size_t i = 0; i < siblings.count; i++)
		if (read_target(store, NULL, siblings.items[i], &target) < 0 || !target.is_public)
			return false;
	return siblings.count > 0;
}

int template_set_name(const struct template_store *store, const char *name, const char *record_id,
                      struct error *err)
{
	AUTO_FREE char *full = NULL;
	int r = template_name_parse(name, &full, err);

	if (r < 0)
		return r;

	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	if (lock_fd < 0)
		return error_sys(err, lock_fd, "cannot lock %s", store->path);
	return write_target(store, full, record_id, is_to_be_public(store, full), err);
}

int template_save(const struct template_store *store, const char *name,
                  struct template_record *record, struct error *err)
{
	AUTO_TEMPLATE struct template_handle saved = { 0 };
	int r = template_save_unnamed(store, record, &saved, err);

	if (r < 0)
		error_prefix(err, "cannot save the template '%s'", name);
	return r < 0 ? r : template_set_name(store, name, record->id, err);
}

int template_set_public(const struct template_store *store, const char *name, bool is_public,
                        struct error *err)
{
	/* An owner's are never public, and an owner must not be able to keep the store locked. */
	if (store->owner)
		return 0;

	/* Exclusive, or this could undo a build that ends between the reading and the writing. */
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_EX);
	struct target target;
	int r = lock_fd < 0 ? lock_fd : read_target(store, NULL, name, &target);

	if (r < 0)
		return error_sys(err, r, "cannot read the name '%s' in %s", name, store->path);
	return write_target(store, name, target.id, is_public, err);
}

int template_remove(const struct template_store *store, const char *name, struct error *err)
{
	AUTO_FREE char *full = NULL;
	int r = template_name_parse(name, &full, err);

	if (r < 0)
		return r;

	AUTO_FREE char *folder = folder_of(store->owner), *path = path_of(store->owner, full);
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	r = lock_fd < 0 ? lock_fd : sys_result(unlinkat(store->fd, path, 0));
	if (r == -ENOENT)
		return fail_unknown(name, err);
	/* Or a crash could bring the name back without its layers. */
	if (r < 0 || (r = store_sync_folder(store, folder)) < 0)
		return error_sys(err, r, "cannot remove %s/%s", store->path, path);
	return 0;
}

void template_list_tags(const struct template_store *store, struct span name, struct strv *names)
{
	AUTO_FREE char *folder = folder_of(store->owner);
	AUTO_DIR DIR *dir = dir_open(store->fd, folder);

	for (struct dirent *entry; (entry = dir_next(dir));) {
		AUTO_FREE char *full = with_replaced(entry->d_name, '+', '/');

		if (strchr(full, ':') && (!name.data || span_equal(template_untagged(full), name)))
			strv_push(names, TAKE_PTR(full));
	}
	strv_sort(names);
}

void template_list(const struct template_store *store, struct strv *names)
{
	template_list_tags(store, (struct span){ 0 }, names);
}
