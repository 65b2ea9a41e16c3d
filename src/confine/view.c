#include "confine/view.h"

#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"

void view_done(struct view *view)
{
	for (size_t i = 0; i < view->count; i++) {
		free(view->entries[i].path);
		free(view->entries[i].source);
		free(view->entries[i].copy);
	}
	free(view->entries);
	free(view->lower);
	free(view->layer);
	*view = (struct view){ 0 };
}

struct view_entry *view_add(struct view *view, enum view_kind kind, const char *path,
                            const char *source)
{
	struct view_entry *entry = &APPEND(view->entries, view->count);

	*entry = (struct view_entry){
		.kind = kind,
		.path = xstrdup(path),
		.source = source ? xstrdup(source) : NULL,
		.mode = kind == VIEW_FILE ? 0644 : S_IFDIR | 0755,
	};
	return entry;
}

void view_add_folder(struct view *view, enum view_kind kind, const char *path, mode_t mode)
{
	view_add(view, kind, path, NULL)->mode = S_IFDIR | mode;
}

int view_add_bind(struct view *view, const char *path, const char *source, unsigned flags,
                  struct error *err)
{
	struct stat st;

	if (stat(source, &st) < 0)
		return error_errno(err, "cannot show %s", source);
	return view_add_checked_bind(view, path, source, &st, flags, err);
}

int view_add_checked_bind(struct view *view, const char *path, const char *source,
                          const struct stat *st, unsigned flags, struct error *err)
{
	bool is_device = S_ISCHR(st->st_mode) || S_ISBLK(st->st_mode);

	if (S_ISLNK(st->st_mode))
		return error_set(
			err, -ELOOP,
			"cannot show %s: it is a link that leads nowhere, or has just become one",
			source);
	if (is_device != !!(flags & VIEW_DEVICE))
		return error_set(err, -EINVAL, "cannot show %s: it is %sa device", source,
		                 is_device ? "" : "not ");

	struct view_entry *entry = view_add(view, VIEW_BIND, path, source);
	entry->flags = flags;
	entry->mode = st->st_mode;
	entry->device = st->st_dev;
	entry->inode = st->st_ino;
	return 0;
}

void view_copy_in_place(struct view *view, struct view_entry *entry)
{
	AUTO_BUF struct buf bytes = { 0 };

	if (entry->kind != VIEW_BIND || !S_ISREG(entry->mode) ||
	    file_read(AT_FDCWD, entry->source, &bytes, 4 * MIB) < 0)
		return;

	char *copy = span_dup(buf_span(&bytes));
	free(entry->source);
	*entry = (struct view_entry){ VIEW_FILE, .path = entry->path,
		                      .contents = { copy, buf_len(&bytes) }, .copy = copy,
		                      .mode = 0644 };
	view->root_bytes += buf_len(&bytes) + 64 * KIB;
}
