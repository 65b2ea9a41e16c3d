/*
 * Finds what a guest has left for the host to execute, where no cover could be, and renames it.
 *
 * Git makes new git folders in the course of honest work, for a submodule, a worktree or a first
 * `git init`. So these are judged by their contents: no hooks, only harmless settings, and no
 * pointer to a folder that is not judged too. The guest may be changing all of it meanwhile, and
 * only the last sweep, after it has ended, is sure to be right.
 */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "project/files.h"
#include "project/git_settings.h"
#include "project/internal.h"
#include "project/shown.h"

#define FOLDERS_MAX 4096
#define DEPTH_MAX 64
/* A guest could give us endless work, and meanwhile nothing would keep its limits. */
#define SWEEP_WITHIN_MS 250
#define LAST_SWEEP_WITHIN_MS 10000

struct sweep {
	struct guard *guard;
	struct strv visited;
	uint64_t deadline_ms;
	bool is_last, gave_up;
	size_t folders;
	int depth;
};

static void check_work_tree(struct sweep *sweep, const char *work_tree);
static void check_git_dir(struct sweep *sweep, const char *git_dir, const char *work_tree);

static int rename_aside(int folder_fd, const char *name, char **out)
{
	char unique[7] = "";
	struct stat st;
	int r = -EEXIST;

	for (int tries = 0; tries < 4 && (r == -EEXIST || r == -EACCES); tries++) {
		/* The folder is the guest's as much as ours, and it may have taken the right away.
		 */
		if (r == -EACCES && fstat(folder_fd, &st) == 0)
			fchmod(folder_fd, (st.st_mode & 07777) | S_IRWXU);
		free(TAKE(*out,
		          xformat("%.200s" INERT_SUFFIX "%s%s", name, *unique ? "-" : "", unique)));
		r = renameat2(folder_fd, name, folder_fd, *out, *unique ? 0 : RENAME_NOREPLACE) < 0
		            ? last_errno()
		            : 0;
		/* Some file systems cannot promise not to replace. */
		r = r == -EINVAL ? -EEXIST : r;
		if (r == -EEXIST)
			text_random(unique, sizeof(unique), ALPHABET_ID);
	}
	return r;
}

/* As the hooks of the user's own clone do, when `git add` takes it in. */
static bool predates_run(const struct guard *guard, int folder_fd, const char *name)
{
	const struct timespec *started = &guard->started;
	struct stat st;

	if (fstatat(folder_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	/* Some file systems count in whole seconds. */
	if (st.st_ctim.tv_nsec == 0)
		return st.st_ctim.tv_sec < started->tv_sec - 2;
	return st.st_ctim.tv_sec == started->tv_sec ? st.st_ctim.tv_nsec < started->tv_nsec
	                                            : st.st_ctim.tv_sec < started->tv_sec;
}

static bool make_inert(struct guard *guard, int folder_fd, const char *folder, const char *name)
{
	AUTO_FREE char *path = path_resolve(folder, name), *renamed = NULL;

	if (predates_run(guard, folder_fd, name)) {
		guard_note(guard, path, "unchecked",
		           "was there before the run, and git may now execute it; look at it if it "
		           "is not yours");
		return false;
	}
	int r = rename_aside(folder_fd, name, &renamed);
	if (r == 0)
		guard_note(guard, path, "made-inert",
		           "appeared during the run, and the host could execute it, so it is now "
		           "%s; rename it back if you trust it",
		           renamed);
	else if (r != -ENOENT)
		error_format(&guard->failure, r, true,
		             "%s appeared, and the host could execute it; remove it, as it cannot "
		             "be renamed",
		             path);
	return r == 0;
}

void planted_make_inert(struct guard *guard, const char *path)
{
	AUTO_FREE char *folder = path_parent(path);
	AUTO_CLOSE int fd = guard_watch_folder(guard, folder, false);

	if (fd >= 0)
		make_inert(guard, fd, folder, path_name(path));
}

/* Its type, or 0 if it is absent or covered. */
static unsigned exposed_type(const struct guard *guard, int folder_fd, const char *folder,
                             const char *name)
{
	AUTO_FREE char *path = path_resolve(folder, name);
	struct stat st;

	if (fstatat(folder_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || guard_covers(guard, path) ||
	    !shown_anywhere(guard->policy, path, true))
		return 0;
	const struct policy_mount *mount = policy_mount_at(guard->policy, path);
	/* The operator has named this very path as writable. */
	return mount && strcmp(mount->source, path) == 0 && strcmp(name, ".git") != 0
	               ? 0
	               : st.st_mode & S_IFMT;
}

static void note_unchecked(struct guard *guard, const char *path)
{
	guard_note(guard, path, "unchecked",
	           "could not be checked for hooks and settings, being too large or damaged; look "
	           "at it before you run git");
}

static bool goes_on(struct sweep *sweep, const char *folder)
{
	if (!sweep->gave_up && (sweep->folders > FOLDERS_MAX || sweep->depth > DEPTH_MAX ||
	                        clock_monotonic_ms() > sweep->deadline_ms)) {
		sweep->gave_up = true;
		if (sweep->is_last)
			note_unchecked(sweep->guard, folder);
	}
	return !sweep->gave_up;
}

static int enter(struct sweep *sweep, const char *folder)
{
	sweep->folders++;
	if (!goes_on(sweep, folder))
		return -E2BIG;

	int fd = guard_watch_folder(sweep->guard, folder, true);
	if (fd < 0 && fd != -ENOENT && fd != -ENOTDIR && fd != -ELOOP && sweep->is_last)
		note_unchecked(sweep->guard, folder);
	return fd;
}

/* Without its config a repository is none, so the harmless settings are put back. */
static void check_config(struct sweep *sweep, int fd, const char *git_dir, const char *name)
{
	unsigned type = exposed_type(sweep->guard, fd, git_dir, name);
	AUTO_GIT_CONFIG struct git_config config = { 0 };
	AUTO_BUF struct buf text = { 0 }, kept = { 0 };
	const struct git_setting *previous = NULL;
	struct stat owner;

	if (!type)
		return;
	int r = type == S_IFREG ? regular_read(fd, name, &text, GIT_CONFIG_MAX) : -EINVAL;
	bool harmless = r == -ENOENT || (r == 0 && git_config_parse(buf_span(&text), &config));
	for (const struct git_setting *setting = config.items;
	     setting < config.items + config.count; setting++) {
		if (!git_setting_is_harmless(sweep->guard->policy, git_dir, &config, setting)) {
			harmless = false;
			continue;
		}
		git_setting_add(&kept, setting, previous);
		previous = setting;
		/* Git then finds the submodules there, and not where it found this folder. */
		if (git_setting_is(setting, "core.worktree")) {
			AUTO_FREE char *moved = path_resolve(git_dir, setting->value);

			check_git_dir(sweep, git_dir, moved);
		}
	}
	if (harmless || !make_inert(sweep->guard, fd, git_dir, name))
		return;
	AUTO_CLOSE int file_fd = fd_open(fd, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
	if (file_fd >= 0 && geteuid() == 0 &&
	    (fstat(fd, &owner) < 0 || fchown(file_fd, owner.st_uid, owner.st_gid) < 0))
		return;
	fd_write_all(file_fd, buf_span(&kept));
}

/* A folder of that name, or else nothing: anything else there is made inert. */
static DIR *open_part(struct sweep *sweep, int fd, const char *folder, const char *name)
{
	unsigned type = exposed_type(sweep->guard, fd, folder, name);
	AUTO_FREE char *path = path_resolve(folder, name);

	if (type == S_IFLNK)
		make_inert(sweep->guard, fd, folder, name);
	AUTO_CLOSE int part_fd = type == S_IFDIR ? enter(sweep, path) : -1;
	return part_fd < 0 ? NULL : dir_open(part_fd, ".");
}

static void check_hooks(struct sweep *sweep, int fd, const char *git_dir)
{
	AUTO_FREE char *folder = path_resolve(git_dir, "hooks");
	AUTO_DIR DIR *dir = open_part(sweep, fd, git_dir, "hooks");

	/* No hook has a dot in its name, as the samples do. */
	for (struct dirent *entry; (entry = dir_next(dir)) && goes_on(sweep, folder);)
		if (!strchr(entry->d_name, '.'))
			make_inert(sweep->guard, dirfd(dir), folder, entry->d_name);
}

/* It says where the config and the hooks are, and git only ever writes one thing there. */
static void check_commondir(struct sweep *sweep, int fd, const char *git_dir)
{
	unsigned type = exposed_type(sweep->guard, fd, git_dir, "commondir");
	AUTO_FREE char *target = type == S_IFREG ? git_read_pointer(fd, "commondir", "") : NULL;
	AUTO_FREE char *parent = path_parent(git_dir), *common = path_parent(parent);
	bool is_usual = strcmp(path_name(parent), "worktrees") == 0 &&
	                strcmp(path_name(git_dir), ".git") != 0;
	struct stat st;

	/* Git has created it, and is about to write it. */
	if (is_usual && type == S_IFREG && fstatat(fd, "commondir", &st, 0) == 0 && st.st_size == 0)
		return;
	if (is_usual && target && strcmp(target, "../..") == 0)
		check_git_dir(sweep, common, NULL);
	else if (type)
		make_inert(sweep->guard, fd, git_dir, "commondir");
}

/* Git refuses a submodule within such a folder, but not within one that only looks like it. */
static bool is_sound_git_dir(const char *folder)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, folder, O_PATH | O_DIRECTORY, 0);
	AUTO_FREE char *head = git_read_pointer(fd, "HEAD", "");
	struct stat st;

	return head &&
	       (strncmp(head, "ref: refs/", strlen("ref: refs/")) == 0 ||
	        strspn(head, ALPHABET_HEX) >= 40) &&
	       fstatat(fd, "HEAD", &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(st.st_mode) &&
	       !entry_exists(folder, "commondir") && faccessat(fd, "objects/.", X_OK, 0) == 0 &&
	       faccessat(fd, "refs/.", X_OK, 0) == 0;
}

/* A submodule's name may have slashes, which makes further folders. */
static void check_beneath(struct sweep *sweep, int fd, const char *parent, const char *name)
{
	AUTO_FREE char *folder = path_resolve(parent, name);
	AUTO_DIR DIR *dir = open_part(sweep, fd, parent, name);

	sweep->depth++;
	for (struct dirent *entry; (entry = dir_next(dir)) && goes_on(sweep, folder);) {
		AUTO_FREE char *path = path_resolve(folder, entry->d_name);
		bool is_folder =
			exposed_type(sweep->guard, dirfd(dir), folder, entry->d_name) == S_IFDIR;

		if (is_folder && entry_exists(path, "HEAD"))
			check_git_dir(sweep, path, NULL);
		if (!is_folder || !is_sound_git_dir(path))
			check_beneath(sweep, dirfd(dir), folder, entry->d_name);
	}
	sweep->depth--;
}

static const struct strv *list_linked(struct sweep *sweep, int fd, const char *git_dir)
{
	struct guard *guard = sweep->guard;
	struct known_index *known = guard->indexes;
	struct stat st = { 0 };

	while (known < guard->indexes + guard->index_count && strcmp(known->git_dir, git_dir) != 0)
		known++;
	if (known == guard->indexes + guard->index_count) {
		known = &APPEND(guard->indexes, guard->index_count);
		*known = (struct known_index){ xstrdup(git_dir) };
	}
	fstatat(fd, "index", &st, AT_SYMLINK_NOFOLLOW);
	if (sweep->is_last || st.st_ino != known->seen.st_ino ||
	    memcmp(&st.st_ctim, &known->seen.st_ctim, sizeof(st.st_ctim)) != 0) {
		known->seen = st;
		strv_done(&known->linked);
		if (git_list_linked(git_dir, sweep->deadline_ms, &known->linked) < 0 &&
		    sweep->is_last && shown_anywhere(guard->policy, git_dir, true))
			note_unchecked(guard, git_dir);
	}
	return &known->linked;
}

/* `git status` runs git in each repository that the index names, with that one's settings. */
static void check_linked(struct sweep *sweep, int fd, const char *git_dir, const char *work_tree)
{
	const struct strv *linked = list_linked(sweep, fd, git_dir);
	AUTO_STRV struct strv folders = { 0 };

	for (size_t i = 0; i < linked->count; i++)
		strv_push(&folders, path_resolve(work_tree, linked->items[i]));
	for (size_t i = 0; i < folders.count && goes_on(sweep, work_tree); i++)
		check_work_tree(sweep, folders.items[i]);
}

static void check_rebase(struct guard *guard, int fd, const char *git_dir)
{
	static const char name[] = "rebase-merge/git-rebase-todo";
	AUTO_FREE char *path = path_resolve(git_dir, name);
	AUTO_BUF struct buf text = { 0 };
	int r = shown_anywhere(guard->policy, path, true) ? regular_read(fd, name, &text, MIB) : 0;
	bool executes = r == -EFBIG;
	struct span line;

	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		line = span_trim(line);
		executes |= span_take_prefix(&line, "x") || span_take_prefix(&line, "ex");
	}
	if (executes)
		guard_note(
			guard, path, "unchecked",
			"has commands that `git rebase --continue` would run; look at them first");
}

static void check_git_dir(struct sweep *sweep, const char *git_dir, const char *work_tree)
{
	AUTO_FREE char *visit = xformat("%s\n%s", git_dir, work_tree ?: "");

	if (strv_has(&sweep->visited, visit))
		return;
	AUTO_CLOSE int fd = enter(sweep, git_dir);
	if (fd < 0)
		return;
	strv_push(&sweep->visited, TAKE_PTR(visit));
	sweep->depth++;
	check_config(sweep, fd, git_dir, "config");
	check_config(sweep, fd, git_dir, "config.worktree");
	check_hooks(sweep, fd, git_dir);
	check_commondir(sweep, fd, git_dir);
	check_beneath(sweep, fd, git_dir, "modules");
	check_beneath(sweep, fd, git_dir, "worktrees");
	if (sweep->is_last)
		check_rebase(sweep->guard, fd, git_dir);
	if (guard_is_exposed(sweep->guard, work_tree))
		check_linked(sweep, fd, git_dir, work_tree);
	sweep->depth--;
}

static void check_work_tree(struct sweep *sweep, const char *work_tree)
{
	AUTO_CLOSE int fd = shown_anywhere(sweep->guard->policy, work_tree, true)
	                            ? guard_watch_folder(sweep->guard, work_tree, false)
	                            : -1;
	unsigned type = fd < 0 ? 0 : exposed_type(sweep->guard, fd, work_tree, ".git");
	AUTO_FREE char *target = type == S_IFREG ? git_read_pointer(fd, ".git", "gitdir: ") : NULL;
	AUTO_FREE char *git_dir = type == S_IFDIR ? path_resolve(work_tree, ".git")
	                          : target        ? git_resolve_plainly(work_tree, target)
	                                          : NULL;
	struct stat st;

	if (git_dir && shown_anywhere(sweep->guard->policy, git_dir, true))
		check_git_dir(sweep, git_dir, work_tree);
	else if (type && (type != S_IFREG || fstatat(fd, ".git", &st, 0) < 0 || st.st_size > 0))
		make_inert(sweep->guard, fd, work_tree, ".git");
}

static void check_vacancies(struct guard *guard)
{
	AUTO_FREE char *folder = NULL;
	AUTO_CLOSE int fd = -1;

	for (size_t i = 0; i < guard->vacancies.count; i++) {
		const char *path = guard->vacancies.items[i];
		AUTO_FREE char *parent = path_parent(path);

		if (!folder || strcmp(folder, parent) != 0) {
			free(folder);
			folder = TAKE_PTR(parent);
			fd_close(&fd);
			fd = guard_watch_folder(guard, folder, false);
		}
		if (faccessat(fd, path_name(path), F_OK, AT_SYMLINK_NOFOLLOW) == 0)
			make_inert(guard, fd, folder, path_name(path));
	}
}

void planted_sweep(struct guard *guard)
{
	struct sweep sweep = { guard, .is_last = guard->root_fd < 0 };

	sweep.deadline_ms =
		clock_monotonic_ms() + (sweep.is_last ? LAST_SWEEP_WITHIN_MS : SWEEP_WITHIN_MS);
	check_vacancies(guard);
	for (size_t i = 0; i < guard->repositories.count; i++) {
		const struct git_repository *repository = &guard->repositories.items[i];

		if (guard_is_exposed(guard, repository->git_dir) ||
		    guard_is_exposed(guard, repository->work_tree))
			check_git_dir(&sweep, repository->git_dir, repository->work_tree);
		if (repository->work_tree)
			check_work_tree(&sweep, repository->work_tree);
	}
	for (size_t i = 0; i < guard->tops.count; i++)
		check_work_tree(&sweep, guard->tops.items[i]);
	strv_done(&sweep.visited);
}
