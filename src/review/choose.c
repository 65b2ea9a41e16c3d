#include "review/choose.h"

#include "review/assess.h"
#include "review/care.h"

bool choose_path(struct change_list *changes, const char *path, bool named_only)
{
	bool found = false;

	CHANGES_EACH(change, changes) {
		if (!change_path_within(change->path, path))
			continue;
		found = true;
		if (!named_only || !change->care || care_is_named(change, path))
			change->wanted = true;
	}
	return found;
}

void choose_wholes(struct change_list *changes)
{
	CHANGES_EACH(change, changes) {
		if (change->wanted && change->repository)
			change->repository->wanted = true;
		if (change->wanted && change->partner && !change->partner->care)
			change->partner->wanted = true;
	}
	CHANGES_EACH(change, changes) {
		if (change->repository)
			change->wanted = change->repository->wanted;
	}
}

static bool is_coming(const struct change *change)
{
	return change->chosen || change->settled;
}

/* Does it wait for something that is not going to happen? */
static bool is_stuck(const struct change *change)
{
	const struct change *parent = change->parent;

	if (change->partner && !is_coming(change->partner))
		return true;
	if (change->next.mode && parent && !S_ISDIR(parent->host.mode) && !parent->chosen)
		return true;
	if (!change_removes_folder(change))
		return false;
	for (const struct change *inner = change + 1; inner < change->end; inner = inner->end)
		if (!is_coming(inner))
			return true;
	return false;
}

static bool drop_if_stuck(struct change *change)
{
	if (!change->chosen || !is_stuck(change))
		return false;
	change->chosen = false;
	return true;
}

/* `first` is the first change to a repository's data. */
static bool drop_if_partial(struct change_list *changes, struct change *first)
{
	struct change *end = first;
	bool whole = true, dropped = false;

	for (; end < changes->items + changes->count && git_folder_len(end->path) > 0 &&
	       (!end->repository || end->repository == first);
	     end++)
		whole = whole && (!end->repository || is_coming(end));
	for (struct change *member = first; !whole && member < end; member++)
		if (member->repository && TAKE(member->chosen, false))
			dropped = true;
	return dropped;
}

static bool drop_stuck(struct change_list *changes)
{
	bool dropped = false;

	CHANGES_EACH_BACKWARDS(change, changes)
		dropped |= drop_if_stuck(change);
	CHANGES_EACH(change, changes) {
		dropped |= drop_if_stuck(change);
		if (change->repository == change)
			dropped |= drop_if_partial(changes, change);
	}
	return dropped;
}

static bool holds_any(const struct change *folder, bool (*test)(const struct change *))
{
	for (const struct change *inner = folder + 1; inner < folder->end; inner = inner->end)
		if (test(inner))
			return true;
	return false;
}

static bool is_wanted(const struct change *change)
{
	return change->wanted;
}

void choose_applicable(struct change_list *changes, bool force)
{
	CHANGES_EACH_BACKWARDS(change, changes) {
		/* The folders that a wanted change needs, or leaves empty. */
		if (change_is_implied(change) && holds_any(change, is_wanted))
			change->wanted = true;
		if (force && change->wanted && snag_yields(change->snag))
			change->snag = SNAG_NONE;
		change->chosen = change->wanted && !change->settled && !change->snag;
	}
	while (drop_stuck(changes))
		;
	CHANGES_EACH_BACKWARDS(change, changes) {
		if (change_is_implied(change)) {
			change->chosen = change->chosen && holds_any(change, is_coming);
		} else if (change->wanted && !is_coming(change) && !change->snag) {
			change->snag = SNAG_OTHER_PART;
		}
	}
}

static bool is_pending(const struct change *change)
{
	return !change->settled;
}

void choose_to_drop(struct change_list *changes)
{
	CHANGES_EACH_BACKWARDS(change, changes) {
		struct change *parent = change->parent;

		if (change_is_implied(change) && change_makes_folder(change))
			change->settled |=
				holds_any(change, is_wanted) && !holds_any(change, is_pending);
		else
			change->settled |= change->wanted;
		change->wanted |= change->settled && holds_any(change, is_wanted);
		/* A folder cannot go while something stays in it. */
		if (change->wanted && parent && !parent->next.mode)
			parent->wanted = true;
	}
	CHANGES_EACH(change, changes) {
		const struct change *parent = change->parent;

		if (parent && parent->settled && change_makes_folder(parent) &&
		    !S_ISDIR(parent->host.mode))
			change->settled = true;
	}
}
