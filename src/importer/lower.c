#include "importer/lower.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "importer/unpack/place.h"

void lower_folder_done(struct lower_folder *folder)
{
	while (folder->count > 0)
		fd_close(&folder->fds[--folder->count]);
}

int lower_find(const struct lower_folder *folder, const char *name, struct stat *st)
{
	for (size_t i = 0; i < folder->count; i++)
		if (fstatat(folder->fds[i], name, st, AT_SYMLINK_NOFOLLOW) == 0)
			return place_is_whiteout(st) ? -ENOENT : folder->fds[i];
	return -ENOENT;
}

static struct lower_folder descend(const struct lower_folder *folder, const char *name)
{
	struct lower_folder child = { .count = 0 };

	for (size_t i = 0; i < folder->count; i++) {
		int fd = place_open_child(folder->fds[i], name);

		if (fd >= 0)
			child.fds[child.count++] = fd;
		if (fd >= 0 ? place_is_marked(fd, XATTR_OPAQUE) : fd != -ENOENT)
			break;
	}
	return child;
}

/* At a link, it stops, and returns the path to try instead. */
static char *enter_until_link(const struct lower_folder *root, const char *path,
                              struct lower_folder *out)
{
	struct span rest = span_after(span_of(path), 1), part;
	struct stat st;

	*out = descend(root, ".");
	while (out->count > 0 && span_take_item(&rest, '/', &part)) {
		AUTO_LOWER_FOLDER struct lower_folder parent = *out;
		AUTO_FREE char *name = span_dup(part), *target = NULL;

		*out = descend(&parent, name);
		int fd = out->count > 0 ? -ENOENT : lower_find(&parent, name, &st);
		if (fd < 0 || !(target = place_read_link(fd, name)))
			continue;

		AUTO_FREE char *base = span_dup((struct span){ path, (size_t)(part.data - path) });
		AUTO_FREE char *onward = xformat("%s/%.*s", target, (int)rest.len, rest.data ?: "");
		return path_resolve(base, onward);
	}
	return NULL;
}

void lower_enter(const struct lower_folder *root, const char *path, bool follow_links,
                 struct lower_folder *out)
{
	AUTO_FREE char *next = enter_until_link(root, path, out);

	for (int links = 0; follow_links && next && links < PLACE_LINKS_MAX; links++) {
		AUTO_FREE char *current = next;

		next = enter_until_link(root, current, out);
	}
}
