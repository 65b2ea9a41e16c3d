/* Finds the projects that a policy shows, and has each part of the guard plan its covers. */
#include "base/alloc.h"
#include "base/path.h"
#include "project/files.h"
#include "project/hide.h"
#include "project/internal.h"
#include "project/shown.h"

/* For reading indexes, which an earlier guest may have made endless. */
#define PLAN_WITHIN_MS 10000

/* It is not shown, but its hooks and submodules may lie in what is. */
static void find_enclosing(struct guard *guard, const char *top)
{
	AUTO_FREE char *folder = xstrdup(top);

	while (folder[1] && !entry_exists(folder, ".git"))
		free(TAKE(folder, path_parent(folder)));
	git_find_all(folder, &guard->repositories);
}

static void add_project(struct guard *guard, const char *folder)
{
	struct stat st;

	if (!shown_anywhere(guard->policy, folder, false) || stat(folder, &st) < 0 ||
	    !S_ISDIR(st.st_mode))
		return;
	git_find_all(folder, &guard->repositories);
	if (!shown_anywhere(guard->policy, folder, true) || strv_has(&guard->tops, folder))
		return;
	strv_add(&guard->tops, folder);
	if (!entry_exists(folder, ".git"))
		find_enclosing(guard, folder);
}

static const struct git_repository *find_innermost(const struct guard *guard, const char *path)
{
	const struct git_repository *best = NULL;

	for (size_t i = 0; i < guard->repositories.count; i++) {
		const char *top = guard->repositories.items[i].work_tree;

		if (top && top[1] && path_within(path, top) && strcmp(path, top) != 0 &&
		    (!best || strlen(top) > strlen(best->work_tree)))
			best = &guard->repositories.items[i];
	}
	return best;
}

/* A repository's worktrees share its config, and only the first of them gets its settings there. */
static void plan_repository(struct guard *guard, size_t index)
{
	const struct git_repository *repository = &guard->repositories.items[index];
	AUTO_STRV struct strv own = { 0 };
	AUTO_BUF struct buf settings = { 0 };

	for (size_t i = 0; i < guard->hidden.count; i++) {
		const struct git_repository *holder = find_innermost(guard, guard->hidden.items[i]);

		if (holder && (size_t)(holder - guard->repositories.items) == index)
			strv_add(&own, guard->hidden.items[i]);
	}
	if (own.count > 0 ||
	    (repository->work_tree && strv_has(&guard->tops, repository->work_tree)))
		masks_add_for(guard, repository, &own, &settings);
	config_copies_add(guard, repository, &settings);
}

static struct guard *create(const struct policy *policy, struct view *view)
{
	struct guard *guard = NEW(struct guard);

	*guard = (struct guard){ policy,
		                 view,
		                 clock_monotonic_ms() + PLAN_WITHIN_MS,
		                 .findings = json_array(),
		                 .root_fd = -1,
		                 .copies_fd = -1 };
	/* The clock that files' times are taken from. */
	clock_gettime(CLOCK_REALTIME_COARSE, &guard->started);
	return guard;
}

static void plan_projects(struct guard *guard)
{
	const struct policy *policy = guard->policy;

	add_project(guard, policy->context->cwd);
	for (size_t i = 0; i < policy->mount_count; i++)
		if (strcmp(mount_source(&policy->mounts[i]), policy->context->cwd) != 0)
			add_project(guard, mount_source(&policy->mounts[i]));
	protect_projects(guard);
	for (size_t i = 0; i < guard->repositories.count; i++)
		plan_repository(guard, i);
}

int guard_new(const struct policy *policy, struct view *view, struct guard **out, struct error *err)
{
	struct guard *guard = *out = create(policy, view);
	int r = hide_find(policy, &guard->hidden, err);

	if (r < 0)
		return r;
	plan_projects(guard);
	for (size_t i = 0; i < guard->hidden.count; i++)
		if (!find_innermost(guard, guard->hidden.items[i]))
			mask_add(guard, guard->hidden.items[i], NULL);
	if (guard->cover_count > 0) {
		view_add(view, VIEW_FILE, BLANK_FILE, NULL)->mode = S_IFSOCK;
		view_add_folder(view, VIEW_FOLDER, BLANK_FOLDER, 0);
	}
	guard_add_mounts(guard);
	guard->view = NULL;
	return 0;
}

void guard_add_env(const struct guard *guard, struct strv *env)
{
	/* Or `npm install` would fail as husky rewrites its folder. */
	for (size_t i = 0; i < guard->cover_count; i++)
		if (strcmp(path_name(guard->covers[i].path), ".husky") == 0)
			env_set(env, "HUSKY", "0");
}

void guard_list_protected(const char *folder, const char *home, struct strv *out)
{
	const struct policy_context context = { POLICY_FOR_RUN, folder, home, .state = "/" };
	struct policy_mount mount = { (char *)folder, (char *)folder, true };
	const struct policy policy = { .context = &context, .mounts = &mount, .mount_count = 1 };
	AUTO_VIEW struct view view = { 0 };
	struct guard *guard = create(&policy, &view);

	plan_projects(guard);
	for (size_t i = 0; i < guard->cover_count; i++)
		strv_add(out, guard->covers[i].path);
	for (size_t i = 0; i < guard->vacancies.count; i++)
		strv_add(out, guard->vacancies.items[i]);
	guard_free(guard);
}
