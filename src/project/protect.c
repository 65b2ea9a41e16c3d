/* Decides what is covered, and how. Nothing here changes the host. */
#include <limits.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "project/internal.h"
#include "project/shown.h"
#include "project/startup.h"

#define LINKS_MAX 40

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
	const struct policy_mount *mount = policy_mount_at(guard->policy, place);
	AUTO_FREE char *folder = path_parent(place);

	if (!mount->writable || !path_within(folder, mount->dest) ||
	    strcmp(folder, mount->dest) == 0 || strv_has(&guard->pinned, folder))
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

void protect_path(struct guard *guard, const char *base, const char *path)
{
	AUTO_FREE char *real = protect_way(guard, base, path);
	AUTO_DIR DIR *dir = real ? dir_open(AT_FDCWD, real) : NULL;

	if (real)
		guard_cover(guard, COVER_PROTECTS, real, NULL);
	/* Hooks are often links to scripts that are kept with the source. */
	for (struct dirent *entry; (entry = dir_next(dir));) {
		AUTO_FREE char *target =
			entry->d_type == DT_LNK ? protect_way(guard, real, entry->d_name) : NULL;

		if (target)
			guard_cover(guard, COVER_PROTECTS, target, NULL);
	}
}

static bool exists(const char *folder, const char *name)
{
	AUTO_FREE char *path = path_resolve(folder, name);

	return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static void protect_hooks_path(struct guard *guard, const struct git_repository *repository)
{
	AUTO_GIT_CONFIG struct git_config config = { 0 };
	AUTO_BUF struct buf text = { 0 };

	git_read_config(repository->common, "config", &text, &config);
	struct span path = span_of(git_config_get(&config, "core.hookspath"));
	if (span_take_prefix(&path, "~/"))
		protect_path(guard, guard->policy->context->home, path.data);
	else if (path.len > 0)
		protect_path(guard, repository->work_tree ?: repository->git_dir, path.data);
}

static void protect_repository(struct guard *guard, const struct git_repository *repository)
{
	const char *git_dir = repository->git_dir, *work_tree = repository->work_tree;
	bool is_linked = strcmp(git_dir, repository->common) != 0;
	bool is_worked_in = work_tree && shown_anywhere(guard->policy, work_tree, true);
	AUTO_FREE char *dot_git = is_worked_in && exists(work_tree, ".git")
	                                  ? protect_way(guard, work_tree, ".git")
	                                  : NULL;

	if (dot_git && strcmp(dot_git, git_dir) != 0)
		guard_cover(guard, COVER_PROTECTS, dot_git, NULL);
	/* To git inside, such a worktree looks abandoned, and it would prune it. */
	if (is_linked && !is_worked_in)
		guard_cover(guard, COVER_PROTECTS, git_dir, NULL);
	else if (is_linked)
		protect_path(guard, git_dir, "commondir");
	else if (exists(git_dir, "hooks"))
		protect_path(guard, git_dir, "hooks");
	if (is_worked_in || !work_tree)
		protect_hooks_path(guard, repository);
}

/* Submodules that keep their git folder with them are known only to the index. */
static void find_linked_repositories(struct guard *guard)
{
	struct git_repositories *all = &guard->repositories;

	for (size_t i = 0; i < all->count && all->count < GIT_LINKED_MAX; i++) {
		AUTO_STRV struct strv linked = { 0 };

		if (all->items[i].work_tree &&
		    shown_anywhere(guard->policy, all->items[i].work_tree, true))
			git_list_linked(all->items[i].git_dir, &linked);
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
		free(exists(top, "HEAD") ? NULL : protect_way(guard, top, "HEAD"));
	}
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
