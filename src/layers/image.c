#include "layers/image.h"

#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "confine/overlay.h"
#include "layers/host.h"

/* What a small file takes of a tmpfs, whatever the size of a page. */
#define PAGE_BYTES ((uint64_t)getpagesize())

static struct view_entry *find_fixture(const struct image *image, const char *path)
{
	for (size_t i = 0; i < image->fixtures.count; i++)
		if (strcmp(image->fixtures.entries[i].path, path) == 0)
			return &image->fixtures.entries[i];
	return NULL;
}

static struct view_entry *add(struct image *image, enum view_kind kind, const char *path,
                              const char *source)
{
	struct view_entry *entry = find_fixture(image, path);

	if (entry)
		return entry;
	entry = view_add(&image->fixtures, kind, path, source);
	entry->flags = image->ids ? VIEW_OWNED : 0;
	return entry;
}

/* An overlay shows the mode and owner of the topmost folder, so ours must be like the image's. */
static void add_parents(struct image *image, const char *path)
{
	bool is_missing = false;

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		AUTO_FREE char *parent = span_dup((struct span){ path, (size_t)(slash - path) });
		AUTO_FOUND struct found found = { 0 };

		if (find_fixture(image, parent))
			continue;
		struct view_entry *entry = add(image, VIEW_FOLDER, parent, NULL);
		/* Nothing is beneath what is missing, and an image chooses how deep its paths are.
		 */
		is_missing = is_missing || layers_find(image->layers, parent, &found) < 0;
		if (is_missing || !S_ISDIR(found.st.st_mode))
			continue;
		entry->mode = found.st.st_mode;
		if (image->ids)
			ids_of_guest(image->ids, &found.st, &entry->uid, &entry->gid);
	}
}

static bool is_taken(const struct image *image, const char *path)
{
	for (size_t i = 0; i < image->own_paths.count; i++)
		if (path_within(path, image->own_paths.items[i]))
			return true;
	return false;
}

void image_reserve(struct image *image, const char *path, mode_t mode)
{
	add(image, VIEW_FOLDER, path, NULL)->mode = S_IFDIR | mode;
	strv_add(&image->own_paths, path);
}

struct view_entry *image_put_file(struct image *image, const char *path, const char *text)
{
	AUTO_FREE char *parent = path_parent(path);
	AUTO_FOUND struct found found;
	int r = layers_find(image->layers, parent, &found);
	bool leads_on = (r == 0 && S_ISDIR(found.st.st_mode)) || r == -ENOENT;
	AUTO_FREE char *real = path_resolve(
		leads_on && !is_taken(image, found.path) ? found.path : parent, path_name(path));

	add_parents(image, real);
	strv_add(&image->own_paths, real);
	return add(image, VIEW_FILE, real, text);
}

void image_supply(struct image *image, const char *path, mode_t mode, uid_t uid, gid_t gid)
{
	AUTO_FOUND struct found found;

	if (layers_find(image->layers, path, &found) != -ENOENT || is_taken(image, found.path))
		return;
	add_parents(image, found.path);

	struct view_entry *entry = add(image, VIEW_FOLDER, found.path, NULL);
	entry->mode = mode;
	entry->uid = uid;
	entry->gid = gid;
}

void image_add_mount_point(struct image *image, const char *path, bool is_folder)
{
	AUTO_FOUND struct found found;
	int r = layers_find(image->layers, path, &found);

	/* Mounting refuses a path with a link in it, and says so. */
	if (r != -EACCES && (strcmp(found.path, path) != 0 || (r < 0 && r != -ENOENT)))
		return;
	add_parents(image, r == -EACCES ? found.path : path);
	image_supply(image, path, is_folder ? S_IFDIR | 0755 : S_IFREG | 0444, 0, 0);
	for (size_t i = 0; i < image->fixtures.count; i++) {
		struct view_entry *entry = &image->fixtures.entries[i];

		if (S_ISDIR(entry->mode) && path_within(path, entry->path))
			entry->mode |= 0111;
	}
}

void image_init(struct image *image, const struct strv *layers, const struct ids *ids)
{
	AUTO_VIEW struct view common = { 0 };

	*image = (struct image){ layers, ids };
	image_reserve(image, "/dev", 0755);
	image_reserve(image, "/dev/shm", 01777);
	image_reserve(image, "/proc", 0555);
	image_reserve(image, "/sys", 0555);
	common_files_add(&common);
	for (size_t i = 0; i < common.count; i++) {
		const struct view_entry *entry = &common.entries[i];

		if (entry->kind == VIEW_FILE)
			image_put_file(image, entry->path, entry->source);
		else
			add(image, entry->kind, entry->path, entry->source);
	}
	for (const char *const *device = common_devices; *device; device++)
		add(image, VIEW_FILE, *device, "");
}

void image_done(struct image *image)
{
	view_done(&image->fixtures);
	strv_done(&image->own_paths);
}

void image_add_stage(const struct image *image, struct view *view, const char *stage)
{
	AUTO_FREE char *layer = path_resolve(stage, STACK_LAYER);

	view_add(view, VIEW_FOLDER, layer, NULL);
	for (size_t i = image->layers->count; i-- > 0;)
		view_add(view, VIEW_LAYER, stage, image->layers->items[i]);
	for (size_t i = 0; i < image->fixtures.count; i++) {
		const struct view_entry *fixture = &image->fixtures.entries[i];
		AUTO_FREE char *path = xformat("%s/" STACK_TOP "%s", stage, fixture->path);
		struct view_entry *entry = view_add(view, fixture->kind, path, fixture->source);
		size_t bytes = fixture->contents.len + span_of(fixture->source).len;

		entry->flags = fixture->flags;
		entry->mode = fixture->mode;
		entry->contents = fixture->contents;
		entry->uid = fixture->uid;
		entry->gid = fixture->gid;
		if (fixture->kind == VIEW_FILE && bytes > 0 && view->root_bytes != UINT64_MAX)
			view->root_bytes += bytes + PAGE_BYTES;
	}
}
