#include "review/patch.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "review/assess.h"
#include "review/care.h"
#include "review/items.h"
#include "review/lines.h"

#define CONTEXT ((size_t)3)

struct side {
	const char *path;
	struct node node;
	struct place place;
	struct buf contents;
	int failure;
};

struct position {
	size_t old, new;
};

static void side_done(struct side *side)
{
	buf_done(&side->contents);
}
#define AUTO_SIDE CLEANUP(side_done)

/* As in git, a folder counts as nothing. */
static struct side side_read(struct finder *finder, const char *path, const struct node *node)
{
	struct side side = { .path = path };

	if (!node->mode || S_ISDIR(node->mode))
		return side;
	side.node = *node;
	side.failure = finder_locate(finder, path, &side.place)
	                       ?: node_read(side.place, node, &side.contents);
	return side;
}

static bool differs_at(const struct lines *lines, size_t index)
{
	return index < lines->count && lines->items[index].differs;
}

static void print_line(struct printer *printer, enum tone tone, const char *sign, struct span text)
{
	bool ended = span_ends_with(text, "\n");

	printer_line(printer, tone, span_of(sign), span_head(text, text.len - ended));
	if (!ended)
		printer_format(printer, TONE_PLAIN, "\\ No newline at end of file");
}

static void print_hunk(struct printer *printer, const struct lines *old, const struct lines *new,
                       struct position at, struct position end)
{
	printer_format(printer, TONE_HUNK, "@@ -%zu,%zu +%zu,%zu @@", at.old + (end.old > at.old),
	               end.old - at.old, at.new + (end.new > at.new), end.new - at.new);
	while (at.old < end.old || at.new < end.new) {
		if (differs_at(old, at.old)) {
			print_line(printer, TONE_OLD, "-", old->items[at.old++].text);
		} else if (differs_at(new, at.new)) {
			print_line(printer, TONE_NEW, "+", new->items[at.new ++].text);
		} else {
			print_line(printer, TONE_PLAIN, " ", old->items[at.old++].text);
			at.new ++;
		}
	}
}

/* Moves past the lines that are the same, and counts them. */
static size_t skip_equal(const struct lines *old, const struct lines *new, struct position *at)
{
	size_t count = 0;

	while (at->old + count < old->count && !differs_at(old, at->old + count) &&
	       !differs_at(new, at->new + count))
		count++;
	at->old += count;
	at->new += count;
	return count;
}

static void print_hunks(struct printer *printer, const struct lines *old, const struct lines *new)
{
	struct position at = { 0 };
	size_t equal = skip_equal(old, new, &at);

	while (differs_at(old, at.old) || differs_at(new, at.new)) {
		size_t before = MIN(equal, CONTEXT);
		struct position start = { at.old - before, at.new - before };

		do {
			while (differs_at(old, at.old))
				at.old++;
			while (differs_at(new, at.new))
				at.new ++;
			equal = skip_equal(old, new, &at);
		} while (equal <= 2 * CONTEXT &&
		         (differs_at(old, at.old) || differs_at(new, at.new)));

		size_t beyond = equal - MIN(equal, CONTEXT);
		print_hunk(printer, old, new, start,
		           (struct position){ at.old - beyond, at.new - beyond });
	}
}

static char *label(const char *prefix, const struct side *side)
{
	return side->node.mode ? printer_quote(prefix, side->path) : xstrdup("/dev/null");
}

static unsigned git_mode(const struct node *node)
{
	return S_ISLNK(node->mode) ? S_IFLNK : S_IFREG | node_permissions(node);
}

static void print_header(struct printer *printer, const struct side *old, const struct side *new)
{
	AUTO_FREE char *a = printer_quote("a/", old->path), *b = printer_quote("b/", new->path);
	AUTO_FREE char *from = printer_quote("", old->path), *to = printer_quote("", new->path);

	printer_format(printer, TONE_HEADING, "diff --git %s %s", a, b);
	if (!old->node.mode) {
		printer_format(printer, TONE_HEADING, "new file mode %o", git_mode(&new->node));
	} else if (!new->node.mode) {
		printer_format(printer, TONE_HEADING, "deleted file mode %o", git_mode(&old->node));
	} else if (git_mode(&old->node) != git_mode(&new->node)) {
		printer_format(printer, TONE_HEADING, "old mode %o", git_mode(&old->node));
		printer_format(printer, TONE_HEADING, "new mode %o", git_mode(&new->node));
	}
	if (strcmp(from, to) != 0) {
		printer_format(printer, TONE_HEADING, "rename from %s", from);
		printer_format(printer, TONE_HEADING, "rename to %s", to);
	}
}

static bool same_contents(const struct side *old, const struct side *new)
{
	struct node moved = old->node;

	moved.mode = new->node.mode;
	return node_same_kind(&old->node, &new->node) &&
	       node_equal(old->place, &moved, new->place, &new->node);
}

/* Why the contents are not shown, or NULL. */
static const char *objection_to(const struct patch *patch, const struct side *side)
{
	if (side->failure)
		return side->failure == -EFBIG ? "Large" : "Unreadable";
	return !patch->as_text && span_has(buf_span(&side->contents), '\0') ? "Binary" : NULL;
}

static void add_sides(struct patch *patch, const struct side *old, const struct side *new)
{
	AUTO_FREE char *a = label("a/", old), *b = label("b/", new);
	AUTO_LINES struct lines old_lines = { 0 }, new_lines = { 0 };
	const char *objection = objection_to(patch, old) ?: objection_to(patch, new);
	struct printer *printer = patch->printer;

	/* With a header, `git apply` would refuse the whole patch for want of the contents. */
	if (objection && !same_contents(old, new)) {
		patch->noted++;
		if (printer)
			printer_format(printer, TONE_WARNING,
			               "# %s files %s and %s differ (%" PRIu64 " -> %" PRIu64
			               " bytes)",
			               objection, a, b, old->node.size, new->node.size);
		return;
	}
	if (!objection)
		lines_compare(buf_span(&old->contents), buf_span(&new->contents), &old_lines,
		              &new_lines);
	patch->removed += old_lines.differing;
	patch->added += new_lines.differing;
	if (!printer)
		return;
	print_header(printer, old, new);
	if (old_lines.differing + new_lines.differing == 0)
		return;
	printer_format(printer, TONE_HEADING, "--- %s", a);
	printer_format(printer, TONE_HEADING, "+++ %s", b);
	print_hunks(printer, &old_lines, &new_lines);
}

static void add_notes(struct printer *printer, const struct change *change)
{
	AUTO_FREE char *path = printer_quote("", change->path);

	if (change->care)
		printer_format(printer, TONE_WARNING, "# Careful, %s: %s", path,
		               care_explain(change->care));
	if (change->snag)
		printer_format(printer, TONE_WARNING, "# Conflict, %s: %s", path,
		               snag_explain(change->snag));
	if (change_is_implied(change) ||
	    (!S_ISDIR(change->base.mode) && !S_ISDIR(change->next.mode)))
		return;
	if (change_removes_folder(change))
		printer_format(printer, TONE_HEADING, "# Folder %s is removed", path);
	else
		printer_format(printer, TONE_HEADING, "# Folder %s %s %o", path,
		               change_makes_folder(change) ? "is made with mode" : "gets mode",
		               node_permissions(&change->next));
}

void patch_add(struct patch *patch, const struct change *change)
{
	const struct change *source = change_source(change);

	if (change->partner && !change->next.mode && change_source(change->partner) == change)
		return;
	if (patch->printer && source != change)
		add_notes(patch->printer, source);
	if (patch->printer)
		add_notes(patch->printer, change);

	AUTO_SIDE struct side old = side_read(&patch->review->host, source->path, &source->host);
	AUTO_SIDE struct side new = side_read(&patch->review->guest, change->path, &change->next);
	const struct side nothing = { change->path };
	if (old.node.mode && new.node.mode && !node_same_kind(&old.node, &new.node)) {
		add_sides(patch, &old, &nothing);
		add_sides(patch, &nothing, &new);
	} else if (old.node.mode || new.node.mode) {
		add_sides(patch, &old, &new);
	}
}

void patch_add_wanted(struct patch *patch)
{
	const struct change *mentioned = NULL;

	CHANGES_EACH(change, &patch->review->changes) {
		if (!change->wanted || change->settled || patch->printer->failure)
			continue;
		if (patch->printer->fd < 0 && buf_len(&patch->printer->pending) > PATCH_HELD_MAX)
			return;
		if (!change->repository || patch->with_git_data) {
			patch_add(patch, change);
		} else if (TAKE(mentioned, change->repository) != change->repository) {
			AUTO_FREE char *text = item_describe(&patch->review->changes, change->item);

			printer_format(patch->printer, TONE_HEADING, "# %s", text);
			if (change->care)
				printer_format(patch->printer, TONE_WARNING, "# Careful: %s",
				               care_explain(change->care));
		}
	}
}
