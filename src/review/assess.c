#include "review/assess.h"

#include <unistd.h>

#include "base/alloc.h"
#include "review/care.h"

static const struct {
	const char *text;
	bool yields;
} snags[] = {
	[SNAG_NONE] = { NULL, true },
	[SNAG_HOST_CHANGED] = { "changed on the host meanwhile", true },
	[SNAG_HOST_ADDED] = { "created on the host meanwhile", true },
	[SNAG_HOST_REMOVED] = { "removed on the host meanwhile", true },
	[SNAG_UNREADABLE] = { "cannot be read on the host, or is a mount point" },
	[SNAG_TOO_DEEP] = { "nested too deeply to review" },
	[SNAG_DAMAGED] = { "the kept copy is damaged" },
	[SNAG_NO_FOLDER] = { "its folder on the host is gone, or is now a link" },
	[SNAG_NOT_EMPTY] = { "a folder on the host that holds other files" },
	[SNAG_GIT_BUSY] = { "git has locked it on the host" },
	[SNAG_GIT_MOVED] = { "the host's HEAD or packed-refs changed meanwhile", true },
	[SNAG_TORN] = { "may be incomplete, as the machine went down during the run", true },
	[SNAG_OTHER_PART] = { "goes together with a change that was not applied" },
};

const char *snag_explain(enum snag snag)
{
	return snags[snag].text;
}

bool snag_yields(enum snag snag)
{
	return snags[snag].yields;
}

bool assess_is_unchanged(const struct node *then, const struct node *now)
{
	if (!then->mode || S_ISDIR(then->mode))
		return node_same_kind(then, now);
	/* Removing another name of the same file, as we may have, moves its ctime too. */
	return then->mode == now->mode && then->inode == now->inode && then->size == now->size &&
	       then->mtime_ns == now->mtime_ns &&
	       (then->ctime_ns == now->ctime_ns || then->links != now->links);
}

static enum snag compare_with_base(const struct change *change, struct place place)
{
	const struct node *base = &change->base, *host = &change->host;

	/* Between a file and a folder there is a moment with neither, where apply may be killed. */
	if (!host->mode && (change_makes_folder(change) || change_removes_folder(change)))
		return SNAG_NONE;
	/* It makes a folder before it sets the mode, and opens up a read-only one for a while. */
	if (S_ISDIR(host->mode) && S_ISDIR(change->next.mode))
		return !S_ISDIR(base->mode) || ((host->mode ^ base->mode) & 077) == 0
		               ? SNAG_NONE
		               : SNAG_HOST_CHANGED;
	if (assess_is_unchanged(base, host) ||
	    (base->hash && base->mode == host->mode && base->hash == node_hash(place, host)))
		return SNAG_NONE;
	return !base->mode ? SNAG_HOST_ADDED : !host->mode ? SNAG_HOST_REMOVED : SNAG_HOST_CHANGED;
}

static bool is_intact(struct review *review, const struct change *change, struct place *place)
{
	const struct node *next = &change->next;
	struct node now;

	return !next->mode ||
	       (finder_stat(&review->guest, change->path, place, &now) == 0 &&
	        node_same_kind(&now, next) &&
	        (S_ISDIR(now.mode) || (now.size == next->size && now.mtime_ns == next->mtime_ns)));
}

static enum snag assess(struct review *review, struct change *change)
{
	const struct change *parent = change->parent;
	struct place host, guest = { -1, "" };
	int r = finder_stat(&review->host, change->path, &host, &change->host);
	bool no_folder = r == -ENOENT || r == -ENOTDIR || r == -ELOOP;

	if (r < 0 && !no_folder)
		return SNAG_UNREADABLE;
	/* Unless the review itself makes or removes that folder. */
	if (no_folder &&
	    (change->next.mode ? !parent || !change_makes_folder(parent) : r != -ENOENT && !parent))
		return SNAG_NO_FOLDER;
	if (!snag_yields(change->found))
		return change->found;
	if (!is_intact(review, change, &guest))
		return SNAG_DAMAGED;
	change->settled = node_equal(host, &change->host, guest, &change->next);
	if (change->settled)
		return SNAG_NONE;
	if (review->changes.torn)
		return SNAG_TORN;
	return change->found ?: compare_with_base(change, host);
}

/* Looks at a file of the host, unless it is among the changes. */
static bool find_untouched(struct review *review, const char *path, struct node *out)
{
	struct place place;

	return !changes_find(&review->changes, path) &&
	       finder_stat(&review->host, path, &place, out) == 0 && out->mode;
}

/* Either can change what the guest's refs and index mean, though it did not touch them. */
static bool repository_moved(struct review *review, const struct change *first)
{
	static const char *const names[] = { "HEAD", "packed-refs" };
	struct node node;

	ARRAY_EACH(name, names) {
		AUTO_FREE char *path =
			xformat("%.*s/%s", (int)git_folder_len(first->path), first->path, *name);

		if (find_untouched(review, path, &node) &&
		    node_changed_since(&node, review->started_ns))
			return true;
	}
	return false;
}

static void assess_git_data(struct review *review)
{
	const struct change *looked_at = NULL;
	struct node lock;

	CHANGES_EACH(change, &review->changes) {
		if (!change->repository || change->settled)
			continue;
		AUTO_FREE char *lock_path = xformat("%s.lock", change->path);

		if (find_untouched(review, lock_path, &lock))
			change->snag = SNAG_GIT_BUSY;
		if (!change->snag && TAKE(looked_at, change->repository) != change->repository &&
		    repository_moved(review, change->repository))
			change->snag = SNAG_GIT_MOVED;
	}
}

void review_assess(struct review *review)
{
	finder_done(&review->host);
	care_find(review);
	CHANGES_EACH(change, &review->changes)
		change->snag = change->settled ? SNAG_NONE : assess(review, change);
	assess_git_data(review);
}
