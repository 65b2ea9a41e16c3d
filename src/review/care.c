#include "review/care.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/strv.h"
#include "project/guard.h"
#include "project/startup.h"

#define LINKS_MAX 40

size_t git_folder_len(const char *path)
{
	struct span rest = span_of(path), part;

	while (span_take_item(&rest, '/', &part))
		if (span_is_nocase(part, ".git"))
			return (size_t)(part.data - path) + part.len;
	return 0;
}

static bool is_git_folder(const char *path)
{
	return *path && git_folder_len(path) == strlen(path);
}

/* A real path as one relative to the project, or NULL if it lies outside. */
static const char *relative(const struct review *review, const char *path)
{
	const char *rest =
		path_within(path, review->project) ? path + strlen(review->project) : NULL;

	return rest ? rest + (*rest == '/') : NULL;
}

/* What --rw would protect, which includes all that the host's links and git's settings lead to. */
static void find_protected(const struct review *review, struct strv *out)
{
	AUTO_STRV struct strv all = { 0 };

	guard_list_protected(review->project, review->home, &all);
	for (size_t i = 0; i < all.count; i++) {
		const char *path = relative(review, all.items[i]);

		if (path && !is_git_folder(path))
			strv_add(out, path);
	}
}

/* The protected path that is this one or holds it, or NULL. */
static const char *protected_at(const char *path, const struct strv *protected)
{
	for (size_t i = 0; i < protected->count; i++)
		if (change_path_within(path, protected->items[i]))
			return protected->items[i];
	return NULL;
}

static bool holds_protected(const char *path, const struct strv *protected)
{
	for (size_t i = 0; i < protected->count; i++)
		if (change_path_within(protected->items[i], path))
			return true;
	return false;
}

/* After a name, which may be a link, there is no telling where ".." leads. */
static bool climbs_after_a_name(struct span target)
{
	bool named = false;
	struct span part;

	while (span_take_item(&target, '/', &part)) {
		if (span_is(part, "..") && named)
			return true;
		named = named || (part.len > 0 && !span_is(part, ".") && !span_is(part, ".."));
	}
	return false;
}

/*
 * Follows a target through the host's links. NULL if it leaves the project, or meets a link that
 * the review changes, since where that leads depends on what else is applied.
 */
static char *follow(const struct review *review, const char *folder, struct span target,
                    int *links_left)
{
	AUTO_FREE char *at = xstrdup(span_take_prefix(&target, "/") ? "/" : folder);
	struct span part;

	while (at && span_take_item(&target, '/', &part)) {
		AUTO_FREE char *name = span_dup(part), *next = path_resolve(at, name);
		const char *inside = relative(review, next);
		const struct change *change =
			inside ? changes_find(&review->changes, inside) : NULL;
		AUTO_BUF struct buf further = { 0 };

		if (inside ? change && (S_ISLNK(change->next.mode) || S_ISLNK(change->base.mode))
		           : !path_within(review->project, next))
			return NULL;
		if (node_read((struct place){ AT_FDCWD, next }, &(struct node){ S_IFLNK },
		              &further) < 0)
			free(TAKE(at, xstrdup(next)));
		else if (--*links_left > 0)
			free(TAKE(at, follow(review, at, buf_span(&further), links_left)));
		else
			return NULL;
	}
	return TAKE_PTR(at);
}

static int read_guest(struct review *review, const struct change *change, struct buf *out)
{
	struct place place;

	return finder_locate(&review->guest, change->path, &place)
	               ?: node_read(place, &change->next, out);
}

static bool link_is_harmless(struct review *review, const struct change *change,
                             const struct strv *protected)
{
	AUTO_BUF struct buf target = { 0 };

	if (read_guest(review, change, &target) < 0 || climbs_after_a_name(buf_span(&target)))
		return false;

	AUTO_FREE char *link = path_resolve(review->project, change->path);
	AUTO_FREE char *folder = path_parent(link);
	AUTO_FREE char *real = follow(review, folder, buf_span(&target), &(int){ LINKS_MAX });
	const char *path = real ? relative(review, real) : NULL;
	return path && !startup_includes(path) && !protected_at(path, protected) &&
	       git_folder_len(path) == 0;
}

/* The steps of an unfinished rebase or cherry-pick, which `--continue` takes, may be commands. */
static bool gives_git_commands(struct review *review, const struct change *change)
{
	struct span path = span_of(change->path), line;
	AUTO_BUF struct buf text = { 0 };

	if (!S_ISREG(change->next.mode) || git_folder_len(change->path) == 0 ||
	    !(span_ends_with(path, "/git-rebase-todo") || span_ends_with(path, "/sequencer/todo")))
		return false;
	if (read_guest(review, change, &text) < 0)
		return true;
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		do
			line = span_trim(line);
		while (span_take_prefix(&line, "\r"));
		if (span_take_prefix(&line, "x") || span_take_prefix(&line, "ex"))
			return true;
	}
	return false;
}

static enum care find_care(struct review *review, const struct change *change,
                           const struct strv *protected)
{
	const struct change *parent = change->parent;
	bool in_git = git_folder_len(change->path) > 0;

	if ((is_git_folder(change->path) && change_removes_folder(change)) ||
	    (parent && parent->care == CARE_REPOSITORY))
		return CARE_REPOSITORY;
	/* A new folder does nothing by itself, nor what goes with, say, a worktree's record. */
	if ((!change->base.mode && S_ISDIR(change->next.mode)) ||
	    (parent && parent->repository && !parent->next.mode))
		return CARE_NONE;
	if (startup_includes(change->path) || protected_at(change->path, protected) ||
	    gives_git_commands(review, change))
		return CARE_STARTUP;
	if (!S_ISDIR(change->next.mode) && (change->next.mode || !in_git) &&
	    holds_protected(change->path, protected))
		return CARE_STARTUP;
	/* With this, git may take any folder for a repository, and obey the "config" beside it. */
	if (change->next.mode && !in_git && strcmp(path_name(change->path), "HEAD") == 0)
		return CARE_STARTUP;
	/* One in git's data could make any folder count as a part of it, hooks and all. */
	if (S_ISLNK(change->next.mode) && (in_git || !link_is_harmless(review, change, protected)))
		return CARE_LINK;
	return CARE_NONE;
}

/* Also after `git gc`: short of reading it, we cannot know that a new pack has the old objects. */
static bool may_lose_history(const struct change *change)
{
	const char *rest = change->path + git_folder_len(change->path);

	if (!change->base.mode || !*rest)
		return false;
	if (strcmp(rest, "/HEAD") == 0 || strcmp(rest, "/refs") == 0 ||
	    strcmp(rest, "/objects") == 0)
		return !node_same_kind(&change->base, &change->next);
	return !S_ISDIR(change->base.mode) && git_is_object(change->path);
}

bool git_is_object(const char *path)
{
	const char *rest = path + git_folder_len(path);

	return rest != path && strstr(rest, "/objects/") && !strstr(rest, "/objects/info/") &&
	       strncmp(rest, "/refs/", 6) != 0 && strncmp(rest, "/logs/", 6) != 0;
}

void care_find(struct review *review)
{
	AUTO_STRV struct strv protected = { 0 };
	struct change *first = NULL;

	if (review->changes.count > 0)
		find_protected(review, &protected);
	CHANGES_EACH(change, &review->changes) {
		const char *top = protected_at(change->path, &protected);
		size_t len = git_folder_len(change->path);

		change->care = find_care(review, change, &protected);
		change->shortest_name = strlen(top && *top ? top : change->path);
		change->repository = NULL;
		/* A removed repository is one whole, with its hooks and settings. */
		if (len == 0 || (change->care && change->care != CARE_REPOSITORY))
			continue;
		if (!first || git_folder_len(first->path) != len ||
		    strncmp(first->path, change->path, len) != 0)
			first = change;
		change->repository = first;
	}
	CHANGES_EACH(change, &review->changes) {
		if (change->repository && may_lose_history(change))
			change->repository->care = CARE_REPOSITORY;
	}
	CHANGES_EACH(change, &review->changes) {
		if (change->repository)
			change->care = change->repository->care;
	}
}

bool care_is_named(const struct change *change, const char *named)
{
	if (!*named || !change_path_within(change->path, named))
		return false;
	/* ".git" means the commits, and ".git/hooks" the hooks. */
	if (change->care == CARE_REPOSITORY)
		return is_git_folder(named);
	return strlen(named) >= change->shortest_name ||
	       (!is_git_folder(named) && startup_includes(named));
}

const char *care_explain(enum care care)
{
	static const char *const texts[] = {
		[CARE_STARTUP] = "the host's tools run or obey this",
		[CARE_LINK] = "this link may lead out of the project, or to its settings",
		[CARE_REPOSITORY] =
			"this removes a git repository, or may lose some of its history",
	};

	return texts[care];
}
