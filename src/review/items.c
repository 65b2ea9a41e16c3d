#include "review/items.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "review/assess.h"
#include "review/care.h"
#include "review/patch.h"

#define UNFOLDED_MAX 20
#define GIT_NAMES_MAX 6

static bool can_fold(const struct change *change)
{
	return !change->settled && !change->care && !change->repository && !change->partner &&
	       !change->snag;
}

static void fold_if_large(struct change *folder)
{
	size_t files = 0;

	for (const struct change *inner = folder + 1; inner < folder->end; inner++)
		files += can_fold(inner) && !change_is_implied(inner);
	for (struct change *inner = folder; files > UNFOLDED_MAX && inner < folder->end; inner++)
		if (can_fold(inner))
			inner->item = folder;
}

void items_group(struct change_list *changes, bool fold)
{
	struct change *git_item = NULL;

	CHANGES_EACH(change, changes)
		change->item = NULL;
	CHANGES_EACH(change, changes) {
		if (change->settled || change->item)
			continue;
		if (change->repository) {
			if (!git_item || git_item->repository != change->repository)
				git_item = change;
			change->item = git_item;
		} else if (change->partner && change_source(change->partner) == change) {
			change->item = change->partner;
		} else if (!change_is_implied(change) || change->snag) {
			change->item = change;
		} else if (fold) {
			fold_if_large(change);
		}
	}
	/* A folder whose entries are all done with is what is left to decide. */
	CHANGES_EACH_BACKWARDS(change, changes) {
		bool empty = !change->settled && !change->item;

		for (struct change *inner = change + 1; empty && inner < change->end; inner++)
			empty = inner->settled;
		if (empty)
			change->item = change;
	}
}

struct change *item_end(const struct change_list *changes, const struct change *item)
{
	struct change *end = item->end;

	while (item->repository && end < changes->items + changes->count &&
	       git_folder_len(end->path) > 0 &&
	       (!end->repository || end->repository == item->repository))
		end++;
	return end;
}

const struct change *item_snagged(const struct change_list *changes, const struct change *item)
{
	const struct change *found = change_source(item)->snag ? change_source(item) : NULL;

	for (const struct change *member = item, *end = item_end(changes, item); member < end;
	     member++)
		if (member->item == item && member->snag &&
		    (!found || found->snag == SNAG_OTHER_PART))
			found = member;
	return found;
}

enum care item_care(const struct change *item)
{
	return item->care ?: change_source(item)->care;
}

static int letter(const struct change *change)
{
	return !change->next.mode ? 'D' : !change->base.mode ? 'A' : 'M';
}

/* For a path beneath a ".git", with its leading slash. */
static bool is_routine(const char *path)
{
	return strncmp(path, "/logs/", 6) == 0 || span_ends_with(span_of(path), "_HEAD") ||
	       span_ends_with(span_of(path), "MSG") || span_ends_with(span_of(path), ".sample");
}

static char *describe_git_data(const struct change_list *changes, const struct change *item)
{
	size_t len = git_folder_len(item->path), added = 0, lost = 0, others = 0, named = 0;
	AUTO_FREE char *folder = span_dup(span_head(span_of(item->path), len));
	AUTO_FREE char *quoted = printer_quote("", folder);
	AUTO_BUF struct buf names = { 0 };

	for (const struct change *member = item, *end = item_end(changes, item); member < end;
	     member++) {
		const char *rest = member->path + len;

		if (member->item != item || S_ISDIR(member->next.mode ?: member->base.mode))
			continue;
		if (git_is_object(member->path)) {
			*(member->base.mode ? &lost : &added) += 1;
		} else if (!is_routine(rest) && named++ < GIT_NAMES_MAX) {
			AUTO_FREE char *name = printer_quote("", rest + 1);

			buf_format(&names, ", %s%s", name, member->next.mode ? "" : " removed");
		} else {
			others++;
		}
	}
	if (added)
		buf_format(&names, ", %zu new object%s", added, added == 1 ? "" : "s");
	if (lost)
		buf_format(&names, ", %zu removed or rewritten object%s", lost,
		           lost == 1 ? "" : "s");
	if (others)
		buf_format(&names, ", %zu other file%s", others, others == 1 ? "" : "s");
	return xformat("%c %s (git's data%s)", item->path[len] ? 'M' : letter(item), quoted,
	               buf_string(&names));
}

static size_t count_files(const struct change *folder)
{
	size_t count = 0;

	for (const struct change *inner = folder + 1; inner < folder->end; inner++)
		count += inner->item == folder && !change_is_implied(inner);
	return count;
}

char *item_describe(const struct change_list *changes, const struct change *item)
{
	if (item->repository)
		return describe_git_data(changes, item);

	const struct change *source = change_source(item);
	const struct node *old = &source->base, *new = &item->next;
	AUTO_FREE char *path = printer_quote("", item->path),
		       *from = printer_quote("", source->path);
	AUTO_BUF struct buf text = { 0 };
	size_t files = count_files(item);

	if (source != item)
		buf_format(&text, "R %s -> %s", from, path);
	else
		buf_format(&text, "%c %s%s", letter(item), path,
		           S_ISDIR(new->mode ?: old->mode) ? "/" : "");
	if (files > 0)
		buf_format(&text, " (%zu files)", files);
	else if (S_ISLNK(new->mode))
		buf_format(&text, " (link)");
	else if (new->mode &&
	         (node_same_kind(old, new) ? node_permissions(old) != node_permissions(new)
	                                   : (new->mode &S_IWOTH) != 0))
		buf_format(&text, " (mode %o)", node_permissions(new));
	return xstrdup(buf_string(&text));
}

size_t items_count(const struct change_list *changes)
{
	size_t count = 0;

	CHANGES_EACH(change, changes)
		count += item_is_pending(change);
	return count;
}

void item_print(struct review *review, struct printer *printer, const struct change *item)
{
	AUTO_FREE char *text = item_describe(&review->changes, item);
	const struct change *snagged = item_snagged(&review->changes, item);
	struct patch patch = { review };
	AUTO_BUF struct buf notes = { 0 };

	if (!item->repository)
		patch_add(&patch, item);
	if (patch.noted)
		buf_format(&notes, "  not text, %" PRIu64 " bytes",
		           item->next.mode ? item->next.size : item->base.size);
	else if (patch.added + patch.removed > 0)
		buf_format(&notes, "  +%zu -%zu", patch.added, patch.removed);
	if (item_care(item))
		buf_format(&notes, "  [careful: %s]", care_explain(item_care(item)));
	if (snagged)
		buf_format(&notes, "  [conflict: %s]", snag_explain(snagged->snag));
	printer_format(printer, snagged || item_care(item) ? TONE_WARNING : TONE_PLAIN, "  %s%s",
	               text, buf_string(&notes));
}

void items_print(struct review *review, struct printer *printer, size_t most)
{
	/* What needs care comes last, where no number of other changes can push it out of sight. */
	for (int careful = 0; careful <= 1; careful++) {
		size_t count = 0;

		CHANGES_EACH(item, &review->changes) {
			if (item_is_pending(item) && item->wanted &&
			    (item_care(item) || item_snagged(&review->changes, item)) == careful &&
			    count++ < most)
				item_print(review, printer, item);
		}
		if (count > most)
			printer_format(printer, careful ? TONE_WARNING : TONE_PLAIN,
			               "  and %zu more%s; `hutch diff --stat` lists all",
			               count - most, careful ? " that need care" : "");
	}
}
