#include "review/care.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/strv.h"
#include "project/git_layout.h"
#include "project/startup.h"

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

/* Where the host's links lead an absolute path, relative to the project. NULL if outside it. */
static char *resolve(const struct review *review, const char *path)
{
	AUTO_FREE char *real = path_make_real(path);
	const char *rest =
		path_within(real, review->project) ? real + strlen(review->project) : NULL;

	return rest ? xstrdup(rest + (*rest == '/')) : NULL;
}

static void add_alias(const struct review *review, const char *base, const char *path,
                      struct strv *aliases)
{
	AUTO_FREE char *absolute = path_resolve(base, path);
	AUTO_FREE char *real = resolve(review, absolute);

	if (real && *real && !startup_includes(real) && !strv_has(aliases, real))
		strv_push(aliases, TAKE_PTR(real));
}

static void add_hooks(const struct review *review, const char *base, const char *path,
                      struct strv *aliases)
{
	AUTO_FREE char *folder = path_resolve(base, path), *real = path_make_real(folder);
	AUTO_DIR DIR *hooks = dir_open(AT_FDCWD, real);

	add_alias(review, real, ".", aliases);
	for (struct dirent *entry; (entry = dir_next(hooks));)
		if (!span_ends_with(span_of(entry->d_name), ".sample"))
			add_alias(review, real, entry->d_name, aliases);
}

/* Files that look harmless, but that the host's links or git's settings make hooks or settings. */
static void find_aliases(const struct review *review, struct strv *aliases)
{
	AUTO_FREE char *git_dir = path_resolve(review->project, ".git");
	AUTO_GIT_CONFIG struct git_config config = { 0 };
	AUTO_BUF struct buf text = { 0 };

	for (const char *const *name = startup_names; *name; name++)
		add_alias(review, review->project, *name, aliases);
	add_hooks(review, git_dir, "hooks", aliases);
	git_read_config(git_dir, "config", &text, &config);
	for (size_t i = 0; i < config.count; i++) {
		const struct git_setting *setting = &config.items[i];

		if (setting->value && git_setting_is(setting, "core.hookspath"))
			add_hooks(review, review->project, setting->value, aliases);
		else if (setting->value && (git_setting_is(setting, "include.path") ||
		                            git_setting_is(setting, "includeif.*.path")))
			add_alias(review, git_dir, setting->value, aliases);
	}
}

static bool is_startup(const char *path, const struct strv *aliases)
{
	for (size_t i = 0; i < aliases->count; i++)
		if (change_path_within(path, aliases->items[i]))
			return true;
	return startup_includes(path);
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

static bool link_is_harmless(struct review *review, const struct change *change,
                             const struct strv *aliases)
{
	AUTO_BUF struct buf target = { 0 };
	struct place place;

	if (finder_locate(&review->guest, change->path, &place) < 0 ||
	    node_read(place, &change->next, &target) < 0 || climbs_after_a_name(buf_span(&target)))
		return false;

	AUTO_FREE char *link = path_resolve(review->project, change->path);
	AUTO_FREE char *folder = path_parent(link);
	AUTO_FREE char *absolute = path_resolve(folder, buf_string(&target));
	AUTO_FREE char *real =
		path_within(absolute, review->project) ? resolve(review, absolute) : NULL;
	return real && !is_startup(real, aliases) && git_folder_len(real) == 0;
}

static enum care find_care(struct review *review, const struct change *change,
                           const struct strv *aliases)
{
	if ((is_git_folder(change->path) && change_removes_folder(change)) ||
	    (change->parent && change->parent->care == CARE_REPOSITORY))
		return CARE_REPOSITORY;
	/* A new folder does nothing by itself. */
	if (!change->base.mode && S_ISDIR(change->next.mode))
		return CARE_NONE;
	/* Nor does what goes with a part of git's data, such as a worktree's. */
	if (change->parent && change->parent->repository && !change->parent->next.mode)
		return CARE_NONE;
	if (is_startup(change->path, aliases))
		return CARE_STARTUP;
	/* With this, git may take any folder for a repository, and obey the "config" beside it. */
	if (change->next.mode && strcmp(path_name(change->path), "HEAD") == 0 &&
	    git_folder_len(change->path) == 0)
		return CARE_STARTUP;
	/* One in git's data could make any folder count as a part of it, hooks and all. */
	if (S_ISLNK(change->next.mode) &&
	    (git_folder_len(change->path) > 0 || !link_is_harmless(review, change, aliases)))
		return CARE_LINK;
	return CARE_NONE;
}

void care_find(struct review *review)
{
	AUTO_STRV struct strv aliases = { 0 };
	struct change *first = NULL;

	find_aliases(review, &aliases);
	CHANGES_EACH(change, &review->changes) {
		size_t len = git_folder_len(change->path);

		change->care = find_care(review, change, &aliases);
		/* A removed repository is one whole, with its hooks and settings. */
		if (len == 0 || (change->care && change->care != CARE_REPOSITORY))
			continue;
		if (!first || git_folder_len(first->path) != len ||
		    strncmp(first->path, change->path, len) != 0)
			first = change;
		change->repository = first;
	}
}

bool care_is_named(const struct change *change, const char *named)
{
	if (strcmp(change->path, named) == 0)
		return true;
	if (!*named || !change_path_within(change->path, named))
		return false;
	/* ".git" means the commits, and ".git/hooks" the hooks. */
	return is_git_folder(named) ? change->care == CARE_REPOSITORY : startup_includes(named);
}

const char *care_explain(enum care care)
{
	static const char *const texts[] = {
		[CARE_STARTUP] = "the host's tools run or obey this",
		[CARE_LINK] = "this link may lead out of the project, or to its settings",
		[CARE_REPOSITORY] = "this removes a git repository",
	};

	return texts[care];
}
