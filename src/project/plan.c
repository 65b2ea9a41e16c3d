/* Finds the projects that a policy shows, and has each part of the guard plan its covers. */
#include "base/alloc.h"
#include "base/path.h"
#include "project/hide.h"
#include "project/internal.h"
#include "project/shown.h"

static void find_projects(struct guard *guard)
{
	const struct policy *policy = guard->policy;

	for (size_t i = 0; i <= policy->mount_count; i++) {
		const char *folder = i < policy->mount_count ? mount_source(&policy->mounts[i])
		                                             : policy->context->cwd;
		struct stat st;

		if (!shown_anywhere(policy, folder, false) || stat(folder, &st) < 0 ||
		    !S_ISDIR(st.st_mode))
			continue;
		git_find_all(folder, &guard->repositories);
		if (shown_anywhere(policy, folder, true) && !strv_has(&guard->tops, folder))
			strv_add(&guard->tops, folder);
	}
}

static bool is_innermost(const struct guard *guard, const struct git_repository *candidate,
                         const char *path)
{
	const struct git_repository *all = guard->repositories.items, *best = NULL;

	for (const struct git_repository *repository = all;
	     repository < all + guard->repositories.count; repository++)
		if (repository->work_tree && repository->work_tree[1] &&
		    path_within(path, repository->work_tree) &&
		    strcmp(path, repository->work_tree) != 0 &&
		    (!best || strlen(repository->work_tree) > strlen(best->work_tree)))
			best = repository;
	return best && best == candidate;
}

/* A repository's worktrees share its config, and so the settings for their hidden files. */
static void plan_repository(struct guard *guard, const struct git_repository *repository,
                            const struct strv *hidden)
{
	AUTO_STRV struct strv own = { 0 };
	AUTO_BUF struct buf settings = { 0 };

	for (size_t i = 0; i < hidden->count; i++)
		if (is_innermost(guard, repository, hidden->items[i]))
			strv_add(&own, hidden->items[i]);
	if (own.count > 0)
		masks_add_for(guard, repository, &own, &settings);
	config_copies_add(guard, repository->common, "config", &settings);
	config_copies_add(guard, repository->git_dir, "config.worktree", NULL);
}

static void hide_the_rest(struct guard *guard, const struct strv *hidden)
{
	size_t masked = guard->cover_count;
	struct stat st;

	for (size_t i = 0; i < hidden->count; i++) {
		const char *path = hidden->items[i];
		bool has_mask = false;

		for (size_t j = 0; !has_mask && j < masked; j++)
			has_mask = guard->covers[j].kind == COVER_HIDES &&
			           strcmp(guard->covers[j].path, path) == 0;
		if (!has_mask && lstat(path, &st) == 0)
			guard_cover(guard, COVER_HIDES, path,
			            S_ISDIR(st.st_mode) ? BLANK_FOLDER : BLANK_FILE);
	}
}

int guard_new(const struct policy *policy, struct view *view, struct guard **out, struct error *err)
{
	AUTO_STRV struct strv hidden = { 0 };
	int r = hide_find(policy, &hidden, err);

	if (r < 0)
		return r;
	struct guard *guard = NEW(struct guard);
	*guard = (struct guard){ policy, view, .findings = json_array(), .root_fd = -1,
		                 .copies_fd = -1 };
	find_projects(guard);
	protect_projects(guard);
	for (size_t i = 0; i < guard->repositories.count; i++)
		plan_repository(guard, &guard->repositories.items[i], &hidden);
	hide_the_rest(guard, &hidden);
	if (guard->cover_count > 0) {
		view_add(view, VIEW_FILE, BLANK_FILE, NULL)->mode = S_IFSOCK;
		view_add_folder(view, VIEW_FOLDER, BLANK_FOLDER, 0);
	}
	guard_add_mounts(guard);
	guard->view = NULL;
	*out = guard;
	return 0;
}
