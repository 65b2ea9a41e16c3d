#include "project/git_layout.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "project/files.h"

#define NESTING_MAX 32
#define INDEX_FILES_MAX 64

char *git_resolve_plainly(const char *base, const char *path)
{
	struct span rest = span_of(path);

	while (span_take_prefix(&rest, "../") || span_take_prefix(&rest, "./"))
		;
	if (span_find(rest, SPAN("/../")) != SIZE_MAX || span_ends_with(rest, "/.."))
		return NULL;

	AUTO_FREE char *plain = path_resolve(base, path);
	AUTO_CLOSE int root_fd = fd_open(AT_FDCWD, "/", O_PATH, 0);
	AUTO_CLOSE int fd = path_open_folder(root_fd, span_of(plain), NULL);
	return fd >= 0 || fd == -ENOENT ? TAKE_PTR(plain) : NULL;
}

char *git_read_pointer(int folder_fd, const char *name, const char *prefix)
{
	AUTO_BUF struct buf text = { 0 };
	int r = regular_read(folder_fd, name, &text, PATH_MAX);
	struct span path = buf_span(&text);

	while (span_ends_with(path, "\n") || span_ends_with(path, "\r"))
		path.len--;
	return r == 0 && span_take_prefix(&path, prefix) && path.len > 0 && !span_has(path, '\0')
	               ? span_dup(path)
	               : NULL;
}

static char *real_from(const char *base, const char *path)
{
	AUTO_FREE char *joined = path && path[0] != '/' ? xformat("%s/%s", base, path) : NULL;

	return path ? realpath(joined ?: path, NULL) : NULL;
}

static char *follow(const char *folder, const char *name, const char *prefix)
{
	AUTO_FREE char *file = path_resolve(folder, name);
	AUTO_FREE char *target = git_read_pointer(AT_FDCWD, file, prefix);

	return real_from(folder, target);
}

void git_read_config(const char *git_dir, const char *name, struct buf *text,
                     struct git_config *out)
{
	AUTO_FREE char *path = path_resolve(git_dir, name);

	if (regular_read(AT_FDCWD, path, text, GIT_CONFIG_MAX) == 0)
		git_config_parse(buf_span(text), out);
}

size_t git_hash_size(const char *git_dir)
{
	AUTO_FREE char *common = follow(git_dir, "commondir", "");
	AUTO_GIT_CONFIG struct git_config config = { 0 };
	AUTO_BUF struct buf text = { 0 };

	git_read_config(common ?: git_dir, "config", &text, &config);
	return span_is(span_of(git_config_get(&config, "extensions.objectformat")), "sha256") ? 32
	                                                                                      : 20;
}

/* A guest may have moved HEAD aside, to be shown the config in its next run. */
static bool is_git_dir(const char *folder)
{
	return entry_exists(folder, "HEAD") || entry_exists(folder, "config") ||
	       entry_exists(folder, "commondir");
}

/* Of a folder that has "config": these hold no submodule of the folder above. */
static bool is_gits_own(const char *name)
{
	static const char *const names[] = { "objects", "refs",    "logs",
		                             "lfs",     "modules", "worktrees" };

	ARRAY_EACH(own, names) {
		if (strcmp(name, *own) == 0)
			return true;
	}
	return false;
}

bool git_find(const char *folder, struct git_repository *out)
{
	AUTO_FREE char *dot_git = path_resolve(folder, ".git");
	struct stat st;

	if (stat(dot_git, &st) < 0)
		return false;
	AUTO_FREE char *git_dir =
		S_ISDIR(st.st_mode) ? realpath(dot_git, NULL) : follow(folder, ".git", "gitdir: ");
	if (!git_dir || !is_git_dir(git_dir))
		return false;
	out->work_tree = xstrdup(folder);
	out->common = follow(git_dir, "commondir", "") ?: xstrdup(git_dir);
	out->git_dir = TAKE_PTR(git_dir);
	return true;
}

/* As a linked worktree's folder records it, or a submodule's. */
static char *recorded_work_tree(const char *git_dir, const char *common)
{
	AUTO_GIT_CONFIG struct git_config config = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (strcmp(git_dir, common) != 0) {
		AUTO_FREE char *dot_git = follow(git_dir, "gitdir", "");

		return dot_git ? path_parent(dot_git) : NULL;
	}
	git_read_config(git_dir, "config", &text, &config);
	return real_from(git_dir, git_config_get(&config, "core.worktree"));
}

bool git_claims_work_tree(const struct git_repository *repository)
{
	AUTO_FREE char *recorded = recorded_work_tree(repository->git_dir, repository->common);
	AUTO_FREE char *worktrees = path_resolve(repository->common, "worktrees");
	AUTO_FREE char *parent = path_parent(repository->git_dir);

	return recorded && strcmp(recorded, repository->work_tree) == 0 &&
	       !path_within(repository->git_dir, repository->work_tree) &&
	       is_git_dir(repository->common) &&
	       (strcmp(repository->git_dir, repository->common) == 0 ||
	        strcmp(parent, worktrees) == 0);
}

void git_repository_done(struct git_repository *repository)
{
	free(repository->work_tree);
	free(repository->git_dir);
	free(repository->common);
}

static void add(struct git_repositories *all, struct git_repository repository, int depth);

/* Worktrees have a `common`. A submodule's name may have slashes, which makes further folders. */
static void add_beneath(struct git_repositories *all, const char *parent, const char *name,
                        const char *common, int depth)
{
	AUTO_FREE char *folder = path_resolve(parent, name);
	AUTO_DIR DIR *dir = depth < NESTING_MAX ? dir_open(AT_FDCWD, folder) : NULL;

	for (struct dirent *entry; (entry = dir_next(dir));) {
		AUTO_FREE char *git_dir = path_resolve(folder, entry->d_name);

		if (entry->d_type == DT_LNK || entry->d_type == DT_REG ||
		    (is_gits_own(entry->d_name) && is_git_dir(folder)))
			continue;
		if (is_git_dir(git_dir))
			add(all,
			    (struct git_repository){ recorded_work_tree(git_dir, common ?: git_dir),
			                             xstrdup(git_dir), xstrdup(common ?: git_dir) },
			    depth + 1);
		if (!common)
			add_beneath(all, folder, entry->d_name, NULL, depth + 1);
	}
}

/* Takes over the repository. */
static void add(struct git_repositories *all, struct git_repository repository, int depth)
{
	for (size_t i = 0; i < all->count; i++) {
		if (strcmp(all->items[i].git_dir, repository.git_dir) == 0) {
			git_repository_done(&repository);
			return;
		}
	}
	APPEND(all->items, all->count) = repository;
	add_beneath(all, repository.git_dir, "modules", NULL, depth);
	if (strcmp(repository.git_dir, repository.common) == 0)
		add_beneath(all, repository.common, "worktrees", repository.common, depth);
	else
		add(all,
		    (struct git_repository){ strcmp(path_name(repository.common), ".git") == 0
		                                     ? path_parent(repository.common)
		                                     : NULL,
		                             xstrdup(repository.common),
		                             xstrdup(repository.common) },
		    depth);
}

void git_find_all(const char *folder, struct git_repositories *out)
{
	struct git_repository found;

	if (git_find(folder, &found))
		add(out, found, 0);
	if (entry_exists(folder, "HEAD") && entry_exists(folder, "objects"))
		add(out, (struct git_repository){ NULL, xstrdup(folder), xstrdup(folder) }, 0);
}

static int visit_file(int git_dir_fd, const char *name, size_t hash_size,
                      const struct git_visitor *visitor)
{
	AUTO_GIT_INDEX struct git_index index;
	struct git_entry entry;
	int r = git_index_init(&index, regular_open(git_dir_fd, name), hash_size);

	while (r == 0 && (r = git_index_next(&index, &entry)) > 0) {
		r = visitor->visit(visitor->context, &entry);
		if (index.left % 4096 == 0 && clock_monotonic_ms() > visitor->deadline_ms)
			return -ETIMEDOUT;
	}
	if (r == 0 && git_index_has_offsets(&index))
		return -EBADMSG;
	return r == -ENOENT ? 0 : MIN(r, 0);
}

int git_visit_entries(const char *git_dir, const struct git_visitor *visitor)
{
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, git_dir);
	size_t hash_size = git_hash_size(git_dir), files = 0;

	if (!dir)
		return 0;
	int r = visit_file(dirfd(dir), "index", hash_size, visitor);
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));)
		if (strncmp(entry->d_name, "sharedindex.", strlen("sharedindex.")) == 0)
			r = ++files > INDEX_FILES_MAX
			            ? -E2BIG
			            : visit_file(dirfd(dir), entry->d_name, hash_size, visitor);
	return r;
}

static int add_if_linked(void *context, const struct git_entry *entry)
{
	struct strv *linked = context;

	if ((entry->mode & S_IFMT) != GIT_MODE_LINKED_REPOSITORY)
		return 0;
	if (!path_is_plain(span_of(entry->path)) || linked->count == GIT_LINKED_MAX)
		return -EBADMSG;
	strv_add(linked, entry->path);
	return 0;
}

int git_list_linked(const char *git_dir, uint64_t deadline_ms, struct strv *out)
{
	return git_visit_entries(git_dir, &(struct git_visitor){ add_if_linked, out, deadline_ms });
}

void git_repositories_done(struct git_repositories *repositories)
{
	for (size_t i = 0; i < repositories->count; i++)
		git_repository_done(&repositories->items[i]);
	free(repositories->items);
	*repositories = (struct git_repositories){ 0 };
}
