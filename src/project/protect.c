/* Decides what is covered, and how. Nothing here changes the host. */
#include <limits.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "project/files.h"
#include "project/internal.h"
#include "project/shown.h"
#include "project/startup.h"

#define LINKS_MAX 40
/* How far a protected folder is searched for links. */
#define LINK_DEPTH 3
#define LINK_SEARCH_MAX 1000

void cover_done(struct cover *cover)
{
	free(cover->path);
	free(cover->place);
	free(cover->source);
}

bool guard_covers(const struct guard *guard, const char *path)
{
	for (size_t i = 0; i < guard->cover_count; i++)
		if (path_within(path, guard->covers[i].path))
			return true;
	return false;
}

/* Otherwise the guest could move a folder aside, cover and all, and make another in its place. */
static void pin_folders_above(struct guard *guard, const char *place)
{
	AUTO_FREE char *folder = path_parent(place);
	const struct policy_mount *mount = policy_mount_at(guard->policy, folder);

	if (!mount || !mount->writable || strcmp(folder, mount->dest) == 0 ||
	    strv_has(&guard->pinned, folder))
		return;
	strv_add(&guard->pinned, folder);
	pin_folders_above(guard, folder);
}

static void pin_way_to(struct guard *guard, const char *path)
{
	AUTO_STRV struct strv places = { 0 };

	shown_places(guard->policy, path, true, &places);
	for (size_t i = 0; i < places.count; i++)
		pin_folders_above(guard, places.items[i]);
}

void guard_cover(struct guard *guard, enum cover_kind kind, const char *path, const char *source)
{
	AUTO_STRV struct strv places = { 0 };
	struct stat st;

	if (lstat(path, &st) < 0 || (!source && guard_covers(guard, path)))
		return;
	shown_places(guard->policy, path, !source, &places);
	for (size_t i = 0; i < places.count; i++) {
		const char *place = places.items[i];

		/* The operator has named this very path as writable. */
		if (!source && strcmp(policy_mount_at(guard->policy, place)->dest, place) == 0)
			continue;
		APPEND(guard->covers, guard->cover_count) =
			(struct cover){ kind,
			                xstrdup(path),
			                xstrdup(place),
			                xstrdup(source ?: place),
			                st.st_mode & S_IFMT,
			                st.st_ino };
	}
	pin_way_to(guard, path);
}

static void add_vacancy(struct guard *guard, const char *path)
{
	if (!shown_anywhere(guard->policy, path, true) || strv_has(&guard->vacancies, path))
		return;
	strv_add(&guard->vacancies, path);
	pin_way_to(guard, path);
}

static char *follow_way(struct guard *guard, const char *base, const char *path, int *links_left)
{
	AUTO_FREE char *at = xstrdup(path[0] == '/' ? "/" : base);
	struct span rest = span_of(path), part;
	char target[PATH_MAX];

	while (at && span_take_item(&rest, '/', &part)) {
		AUTO_FREE char *name = span_dup(part), *next = path_resolve(at, name);
		ssize_t len = readlink(next, target, sizeof(target) - 1);

		if (len < 0 && errno != EINVAL) {
			if (errno == ENOENT)
				add_vacancy(guard, next);
			else
				guard_cover(guard, COVER_PROTECTS, at, NULL);
			return NULL;
		}
		if (len < 0) {
			/* A folder that is left again is not above the result, yet decides what
			 * that is. */
			AUTO_FREE char *inside =
				span_is(part, "..") ? path_resolve(at, "any") : NULL;

			if (inside)
				pin_way_to(guard, inside);
			free(at);
			at = TAKE_PTR(next);
			continue;
		}
		target[len] = '\0';
		guard_cover(guard, COVER_PROTECTS, next, NULL);
		free(TAKE(at,
		          --*links_left > 0 ? follow_way(guard, at, target, links_left) : NULL));
	}
	return TAKE_PTR(at);
}

char *protect_way(struct guard *guard, const char *base, const char *path)
{
	return follow_way(guard, base, path, &(int){ LINKS_MAX });
}

/* Hooks are often links to scripts that are kept with the source. */
static void protect_links_in(struct guard *guard, const char *folder, int depth, int *entries_left)
{
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, folder);

	for (struct dirent *entry; (entry = dir_next(dir)) && --*entries_left > 0;) {
		AUTO_FREE char *path =
			entry->d_type == DT_REG ? NULL : protect_way(guard, folder, entry->d_name);

		if (path && !path_within(path, folder))
			guard_cover(guard, COVER_PROTECTS, path, NULL);
		else if (path && depth > 0 && strcmp(entry->d_name, "node_modules") != 0 &&
		         strcmp(entry->d_name, "worktrees") != 0)
			protect_links_in(guard, path, depth - 1, entries_left);
	}
}

void protect_path(struct guard *guard, const char *base, const char *path)
{
	AUTO_FREE char *real = protect_way(guard, base, path);

	if (!real)
		return;
	guard_cover(guard, COVER_PROTECTS, real, NULL);
	protect_links_in(guard, real, LINK_DEPTH, &(int){ LINK_SEARCH_MAX });
}

/* To git inside, a worktree that is not shown looks abandoned, and it would prune it. */
static void keep_from_pruning(struct guard *guard, const struct git_repository *repository)
{
	AUTO_FREE char *record = path_resolve(repository->git_dir, "gitdir");
	AUTO_FREE char *stand_in = xformat(GUEST_STAND_INS "/worktrees/%zu", guard->view->count);
	AUTO_FREE char *dot_git = xformat(GUEST_STAND_INS "/outside%s/.git", repository->work_tree);

	if (!shown_anywhere(guard->policy, record, true))
		return;
	view_add(guard->view, VIEW_FILE, dot_git, NULL)->flags = VIEW_IF_FREE;
	view_add(guard->view, VIEW_FILE, stand_in, dot_git);
	guard_cover(guard, COVER_HIDES, record, stand_in);
}

static void protect_repository(struct guard *guard, const struct git_repository *repository)
{
	const char *git_dir = repository->git_dir, *work_tree = repository->work_tree;
	bool is_linked = strcmp(git_dir, repository->common) != 0;
	bool is_worked_in = work_tree && shown_anywhere(guard->policy, work_tree, true);

	/* The guest may remove such a worktree, so the sweeps judge it as they do a new one. */
	if (is_linked && (!work_tree || (is_worked_in && !strv_has(&guard->tops, work_tree))))
		return;

	AUTO_FREE char *dot_git = is_worked_in && entry_exists(work_tree, ".git")
	                                  ? protect_way(guard, work_tree, ".git")
	                                  : NULL;
	if (dot_git && strcmp(dot_git, git_dir) != 0)
		guard_cover(guard, COVER_PROTECTS, dot_git, NULL);
	if (is_linked && !is_worked_in)
		keep_from_pruning(guard, repository);
	if (is_linked || entry_exists(git_dir, "hooks"))
		protect_path(guard, git_dir, is_linked ? "commondir" : "hooks");
}

bool guard_is_exposed(const struct guard *guard, const char *work_tree)
{
	for (size_t i = 0; work_tree && i < guard->tops.count; i++)
		if (path_within(guard->tops.items[i], work_tree) ||
		    path_within(work_tree, guard->tops.items[i]))
			return true;
	return false;
}

/* Submodules that keep their git folder with them are known only to the index. */
static void find_linked_repositories(struct guard *guard)
{
	struct git_repositories *all = &guard->repositories;

	for (size_t i = 0; i < all->count && all->count < GIT_LINKED_MAX; i++) {
		AUTO_STRV struct strv linked = { 0 };

		if (guard_is_exposed(guard, all->items[i].work_tree))
			git_list_linked(all->items[i].git_dir, guard->plan_by_ms, &linked);
		for (size_t j = 0; j < linked.count; j++) {
			AUTO_FREE char *folder =
				git_resolve_plainly(all->items[i].work_tree, linked.items[j]);

			if (folder)
				git_find_all(folder, all);
		}
	}
}

void protect_projects(struct guard *guard)
{
	for (size_t i = 0; i < guard->tops.count; i++) {
		const char *top = guard->tops.items[i];

		for (const char *const *name = startup_names; *name; name++)
			protect_path(guard, top, *name);
		/* With this, and a ".git" that it has spoilt, a guest could make the top a git
		 * folder. */
		free(entry_exists(top, "HEAD") ? NULL : protect_way(guard, top, "HEAD"));
	}
	/* The same goes for a read-only path within a writable one, and for the state folder. */
	AUTO_FREE char *state =
		guard->tops.count > 0 ? realpath(guard->policy->context->state, NULL) : NULL;
	if (state)
		pin_way_to(guard, state);
	for (size_t i = 0; i < guard->policy->mount_count; i++)
		if (!guard->policy->mounts[i].writable)
			pin_folders_above(guard, guard->policy->mounts[i].dest);
	find_linked_repositories(guard);
	for (size_t i = 0; guard->tops.count > 0 && i < guard->repositories.count; i++)
		protect_repository(guard, &guard->repositories.items[i]);
}

static bool is_beneath_hidden(const struct guard *guard, const char *place)
{
	for (const struct cover *cover = guard->covers; cover < guard->covers + guard->cover_count;
	     cover++)
		if (cover->kind == COVER_HIDES && cover->type == S_IFDIR &&
		    path_within(place, cover->place) && strcmp(place, cover->place) != 0)
			return true;
	return false;
}

/* Of two on one place, that which shows less must stay: after a repair there is only one. */
static bool is_superseded(const struct guard *guard, const struct cover *cover)
{
	static const int rank[] = {
		[COVER_PROTECTS] = 0, [COVER_STANDS_IN] = 1, [COVER_HIDES] = 2
	};

	for (const struct cover *other = guard->covers;
	     cover->kind != COVER_HIDES && other < guard->covers + guard->cover_count; other++)
		if (rank[other->kind] > rank[cover->kind] &&
		    strcmp(other->place, cover->place) == 0)
			return true;
	return cover->kind != COVER_HIDES && is_beneath_hidden(guard, cover->place);
}

void guard_add_mounts(struct guard *guard)
{
	struct view *view = guard->view;

	for (size_t i = guard->cover_count; i-- > 0;) {
		struct cover *cover = &guard->covers[i];

		if (!is_superseded(guard, cover))
			continue;
		cover_done(cover);
		memmove(cover, cover + 1, (--guard->cover_count - i) * sizeof(*cover));
	}
	if (guard->pinned.count > 0)
		view_add_folder(view, VIEW_FOLDER, GUEST_STAND_INS "/pins", 0);
	for (size_t i = 0; i < guard->pinned.count; i++) {
		AUTO_FREE char *spot = xformat(GUEST_STAND_INS "/pins/%zu", i);

		view_add(view, VIEW_PIN, spot, guard->pinned.items[i]);
	}
	for (size_t i = 0; i < guard->cover_count; i++)
		view_add(view, VIEW_COVER, guard->covers[i].place, guard->covers[i].source);
}
