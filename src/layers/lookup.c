#include "layers/lookup.h"

#include <limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"

/* Names that one lookup may pass, by links too. A server waits for it. */
#define STEPS_MAX 64

void found_done(struct found *found)
{
	free(TAKE_PTR(found->path));
}

static char *path_outside(const struct strv *layers, size_t layer, const char *path)
{
	return xformat("%s%s", layers->items[layer], path);
}

static bool is_opaque(const char *folder)
{
	char value;

	return lgetxattr(folder, "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

/*
 * `merged` marks the layers in which the parent of out->path is a folder that shows, and afterwards
 * those in which it is one itself. Layers never change, so the kernel meets no link on the way.
 */
static int descend(const struct strv *layers, bool *merged, struct found *out)
{
	bool hidden = false;
	int r = -ENOENT;

	for (size_t i = layers->count; i-- > 0;) {
		if (!TAKE(merged[i], false) || hidden)
			continue;
		AUTO_FREE char *outside = path_outside(layers, i, out->path);
		struct stat st;

		if (lstat(outside, &st) < 0) {
			if (errno != ENOENT)
				return last_errno();
			continue;
		}
		if (r < 0 && !(S_ISCHR(st.st_mode) && st.st_rdev == 0)) {
			r = 0;
			out->layer = i;
			out->st = st;
		}
		merged[i] = S_ISDIR(st.st_mode);
		hidden = !merged[i] || is_opaque(outside);
	}
	return r;
}

static int follow_link(const struct strv *layers, const struct found *link, struct span rest,
                       char **next)
{
	AUTO_FREE char *outside = path_outside(layers, link->layer, link->path);
	AUTO_FREE char *parent = path_parent(link->path);
	char target[PATH_MAX];
	ssize_t len = readlink(outside, target, sizeof(target));

	if (len <= 0)
		return -ELOOP;
	*next = xformat("%s/%.*s/%.*s", target[0] == '/' ? "" : parent, (int)len, target,
	                (int)rest.len, rest.data);
	return 0;
}

/* Goes as far as the first link, and then gives the path to start over with. */
static int walk(const struct strv *layers, const char *path, struct found *out, int *steps,
                char **next)
{
	AUTO_FREE char *clean = path_resolve("/", path);
	AUTO_FREE bool *merged = xalloc(layers->count + 1);
	struct span rest = span_of(clean + 1), part;
	int r = 0;

	memset(merged, true, layers->count);
	free(TAKE(out->path, xstrdup("/")));
	out->st = (struct stat){ .st_mode = S_IFDIR | 0755 };
	while (r == 0 && rest.len > 0 && span_take_item(&rest, '/', &part)) {
		AUTO_FREE char *name = span_dup(part);

		if (!S_ISDIR(out->st.st_mode))
			return -ENOTDIR;
		if (++*steps > STEPS_MAX)
			return -ELOOP;
		free(TAKE(out->path, path_resolve(out->path, name)));
		r = descend(layers, merged, out);
		if (r == 0 && S_ISLNK(out->st.st_mode))
			return follow_link(layers, out, rest, next);
	}
	if (r == -ENOENT && rest.len > 0)
		free(TAKE(out->path, xformat("%s/%.*s", out->path, (int)rest.len, rest.data)));
	return r;
}

int layers_find(const struct strv *layers, const char *path, struct found *out)
{
	AUTO_FREE char *wanted = xstrdup(path);

	*out = (struct found){ .path = xstrdup("/") };
	for (int steps = 0; strlen(wanted) < PATH_MAX;) {
		char *next = NULL;
		int r = walk(layers, wanted, out, &steps, &next);

		if (!next)
			return r;
		free(TAKE(wanted, next));
	}
	return -ELOOP;
}

bool layers_have(const struct strv *layers, const char *path, mode_t type)
{
	AUTO_FOUND struct found found;

	return layers_find(layers, path, &found) == 0 && (found.st.st_mode & S_IFMT) == type;
}

int layers_read(const struct strv *layers, const char *path, struct buf *out, size_t most)
{
	AUTO_FOUND struct found found;
	int r = layers_find(layers, path, &found);

	if (r < 0 || !S_ISREG(found.st.st_mode))
		return r < 0 ? r : -EINVAL;
	AUTO_FREE char *outside = path_outside(layers, found.layer, found.path);
	return file_read(AT_FDCWD, outside, out, most);
}
