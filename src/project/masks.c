/*
 * What a hidden file looks like to git.
 *
 * One that git does not track is a socket that nobody may open. Reading it fails, while programs
 * that load a ".env" only if it is a regular file go on without. Git is told to ignore it.
 *
 * One that git tracks must look unchanged, or `git stash` would try to replace it and `git commit
 * -a` would record the mask. It is a file of blank lines with the size and time that the index
 * has, and git is told to look at no more than those. When it reads the file anyway, as it does if
 * the index is no older, a filter gives it the contents that it already has.
 */
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "project/git_index.h"
#include "project/internal.h"

#define TRACKED_MAX 4096
#define BLANK_LINES_MAX (4 * KIB)

struct masks {
	struct guard *guard;
	const char *work_tree;
	struct strv names;   /* the hidden paths, from the work tree */
	struct strv sources; /* for each of them; empty while it is not known to be tracked */
	size_t tracked;
};

static void add_blank_file(struct view *view, const char *path, const struct git_entry *entry,
                           off_t real_size)
{
	char lines[BLANK_LINES_MAX + 1] = { 0 };
	/* Git writes 0 where it is unsure, and will then record whatever size it finds. */
	uint32_t size = entry->size ?: (uint32_t)real_size;

	memset(lines, '\n', MIN(size, BLANK_LINES_MAX));

	struct view_entry *file = view_add(view, VIEW_FILE, path, lines);
	file->mode = entry->mode & 0100 ? 0555 : 0444;
	file->bytes = size;
	file->modified = entry->modified;
	if (view->root_bytes != UNLIMITED)
		view->root_bytes += BLANK_LINES_MAX;
}

/* The hidden path that is, or holds, this one. */
static char **find_holder(const struct masks *masks, const char *path)
{
	for (size_t i = 0; i < masks->names.count; i++) {
		const char *name = masks->names.items[i];
		size_t len = name[0] == path[0] ? strlen(name) : 0;

		if (len && strncmp(name, path, len) == 0 && (path[len] == '\0' || path[len] == '/'))
			return &masks->names.items[i];
	}
	return NULL;
}

static void add_tracked(struct masks *masks, const struct git_entry *entry)
{
	char **holder = find_holder(masks, entry->path);
	struct view *view = masks->guard->view;

	if (!holder || !S_ISREG(entry->mode) || masks->tracked == TRACKED_MAX ||
	    entry->stage != 0 || !path_is_plain(span_of(entry->path)))
		return;
	AUTO_FREE char *hidden = path_resolve(masks->work_tree, *holder);
	char **source = &masks->sources.items[holder - masks->names.items];
	const char *beneath = entry->path + strlen(*holder);
	struct stat st;

	if (lstat(hidden, &st) < 0 || S_ISDIR(st.st_mode) != (*beneath == '/'))
		return;
	if (!**source)
		free(TAKE(*source, xformat(GUEST_STAND_INS "/masks/%zu", view->count)));
	AUTO_FREE char *path = xformat("%s%s", *source, beneath);
	AUTO_FREE char *real = path_resolve(masks->work_tree, entry->path);
	add_blank_file(view, path, entry, lstat(real, &st) == 0 ? st.st_size : 0);
	masks->tracked++;
}

static void read_index(struct masks *masks, const char *git_dir, const char *last)
{
	AUTO_FREE char *path = path_resolve(git_dir, "index");
	AUTO_GIT_INDEX struct git_index index;
	struct git_entry entry;
	int r = git_index_init(&index, fd_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0),
	                       git_hash_size(git_dir));

	/* Both are sorted, so the rest of a large index need not be read. */
	while (r == 0 && git_index_next(&index, &entry) > 0 &&
	       (unsigned char)entry.path[0] <= (unsigned char)last[0])
		add_tracked(masks, &entry);
}

/* As a pattern that matches only this path, or in double quotes, as an attributes file needs. */
static void add_pattern(struct buf *out, const char *name, bool quoted)
{
	buf_add(out, span_of(quoted ? "\"/" : "/"));
	for (; *name; name++) {
		if (strchr("\\*?[ ", *name))
			buf_add(out, span_of(quoted ? "\\\\" : "\\"));
		if (quoted && strchr("\\\"", *name))
			buf_add_u8(out, '\\');
		buf_add_u8(out, *name == '\n' ? '?' : (uint8_t)*name);
	}
}

static void add_file_setting(struct view *view, const char *key, struct buf *text,
                             struct buf *settings)
{
	AUTO_FREE char *path = xformat(GUEST_STAND_INS "/masks/%zu", view->count);

	view_add(view, VIEW_FILE, path, buf_string(text));
	buf_format(settings, "\t%s = %s\n", key, path);
}

static void add_settings(const struct masks *masks, struct buf *settings)
{
	AUTO_BUF struct buf ignored = { 0 }, attributes = { 0 };

	for (size_t i = 0; i < masks->names.count; i++) {
		add_pattern(&ignored, masks->names.items[i], false);
		buf_add_u8(&ignored, '\n');
		for (int beneath = 0; *masks->sources.items[i] && beneath <= 1; beneath++) {
			add_pattern(&attributes, masks->names.items[i], true);
			buf_format(&attributes, "%s\" filter=hutch-hidden\n", beneath ? "/**" : "");
		}
	}
	buf_add(settings, SPAN("[core]\n"));
	add_file_setting(masks->guard->view, "excludesfile", &ignored, settings);
	if (masks->tracked == 0)
		return;
	add_file_setting(masks->guard->view, "attributesfile", &attributes, settings);
	buf_add(settings, SPAN("\tcheckstat = minimal\n\ttrustctime = false\n[filter "
	                       "\"hutch-hidden\"]\n\tclean = git cat-file blob :0:%f\n"));
}

void masks_add_for(struct guard *guard, const struct git_repository *repository,
                   const struct strv *hidden, struct buf *settings)
{
	struct masks masks = { guard, repository->work_tree };

	for (size_t i = 0; i < hidden->count; i++) {
		strv_add(&masks.names, hidden->items[i] + strlen(repository->work_tree) + 1);
		strv_add(&masks.sources, "");
	}
	read_index(&masks, repository->git_dir,
	           hidden->items[hidden->count - 1] + strlen(repository->work_tree) + 1);
	add_settings(&masks, settings);
	for (size_t i = 0; i < hidden->count; i++)
		if (*masks.sources.items[i])
			guard_cover(guard, COVER_HIDES, hidden->items[i], masks.sources.items[i]);
	strv_done(&masks.names);
	strv_done(&masks.sources);
}
