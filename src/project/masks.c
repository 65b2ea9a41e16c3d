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
	unsigned char last_initial;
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
	file->flags = VIEW_IF_FREE; /* a split index may have it twice */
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

static int on_entry(void *context, const struct git_entry *entry)
{
	struct masks *masks = context;

	add_tracked(masks, entry);
	/* Both are sorted, so the rest of a large index need not be read. */
	return (unsigned char)entry->path[0] > masks->last_initial;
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

/* Git is also to leave alone what it could not stash or clean, and not to commit what is inert. */
static void add_excludes(const struct masks *masks, const struct git_repository *repository,
                         struct buf *settings)
{
	const struct guard *guard = masks->guard;
	AUTO_GIT_CONFIG struct git_config config = { 0 };
	AUTO_BUF struct buf text = { 0 }, ignored = { 0 };

	git_read_config(repository->common, "config", &text, &config);
	if (git_config_get(&config, "core.excludesfile"))
		return;
	buf_add(&ignored, SPAN("*" INERT_SUFFIX "*\n"));
	for (const struct cover *cover = guard->covers; cover < guard->covers + guard->cover_count;
	     cover++) {
		const char *name = cover->path + strlen(masks->work_tree);

		if (!path_within(cover->path, masks->work_tree) || *name != '/')
			continue;
		add_pattern(&ignored, name + 1, false);
		buf_add_u8(&ignored, '\n');
	}
	add_file_setting(guard->view, "excludesfile", &ignored, settings);
}

static void add_filter(const struct masks *masks, struct buf *settings)
{
	AUTO_BUF struct buf attributes = { 0 };

	for (size_t i = 0; i < masks->names.count; i++) {
		for (int beneath = 0; *masks->sources.items[i] && beneath <= 1; beneath++) {
			add_pattern(&attributes, masks->names.items[i], true);
			buf_format(&attributes, "%s\" filter=hutch-hidden\n", beneath ? "/**" : "");
		}
	}
	add_file_setting(masks->guard->view, "attributesfile", &attributes, settings);
	/* In a worktree that is made inside, a file of that name is no mask, and can be written. */
	buf_add(settings,
	        SPAN("\tcheckstat = minimal\n\ttrustctime = false\n[filter \"hutch-hidden\"]\n"
	             "\tclean = \"if test -w %f; then cat; else git cat-file blob :0:%f; fi\"\n"));
}

void masks_add_for(struct guard *guard, const struct git_repository *repository,
                   const struct strv *hidden, struct buf *settings)
{
	struct masks masks = { guard, repository->work_tree };

	for (size_t i = 0; i < hidden->count; i++) {
		const char *name = hidden->items[i] + strlen(repository->work_tree) + 1;

		masks.last_initial = (unsigned char)*name;
		strv_add(&masks.names, name);
		strv_add(&masks.sources, "");
	}
	if (hidden->count > 0)
		git_visit_entries(repository->git_dir,
		                  &(struct git_visitor){ on_entry, &masks, guard->plan_by_ms });
	for (size_t i = 0; i < hidden->count; i++)
		mask_add(guard, hidden->items[i],
		         *masks.sources.items[i] ? masks.sources.items[i] : NULL);
	buf_add(settings, SPAN("[core]\n"));
	add_excludes(&masks, repository, settings);
	if (masks.tracked > 0)
		add_filter(&masks, settings);
	strv_done(&masks.names);
	strv_done(&masks.sources);
}

void mask_add(struct guard *guard, const char *path, const char *source)
{
	struct stat st;

	if (lstat(path, &st) == 0)
		guard_cover(guard, COVER_HIDES, path,
		            source
		                    ?: S_ISDIR(st.st_mode) ? BLANK_FOLDER
		                                           : BLANK_FILE);
}
