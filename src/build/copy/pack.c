#include "build/copy/pack.h"

#include <limits.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/path.h"
#include "build/copy/entry.h"
#include "build/copy/ignore.h"

#define LINKS_MAX 40
#define DEPTH_MAX 128
#define CHUNK (256 * KIB)

/* With links to folders above, a pattern could match without end. */
#define FOLDERS_MATCHED_MAX 20000

struct packer {
	const struct pack_origin *origin;
	const struct pack_sink *sink;
	struct error *err;
	char *chunk;
	size_t folders_matched;
	/* Of the current source: */
	size_t prefix_len; /* what its entries' paths leave out */
	json_t *linked;    /* the first path of each file that has several */
};

/* A folder on the way down. An ignored one is sent only once something in it is. */
struct level {
	struct level *parent;
	const char *path;
	const struct stat *st;
	unsigned depth;
	bool sent;
};

static char *join(const char *folder, const char *name)
{
	return xformat("%s%s%s", folder, folder[0] ? "/" : "", name);
}

static int open_parent(int root_fd, const char *path)
{
	return path_open_folder(root_fd, (struct span){ path, (size_t)(path_name(path) - path) },
	                        NULL);
}

/* The plain path beneath `root_fd`, or "" for itself, that `path` leads to through its links. */
static int resolve(int root_fd, const char *path, char **out)
{
	AUTO_FREE char *done = xstrdup("/"), *ahead = xstrdup(path);
	struct span rest = span_of(ahead), part;
	char target[PATH_MAX];

	for (unsigned links = 0; span_take_item(&rest, '/', &part);) {
		AUTO_FREE char *name = span_dup(part), *next = path_resolve(done, name);
		AUTO_CLOSE int parent_fd = open_parent(root_fd, next);

		if (parent_fd < 0)
			return parent_fd;
		ssize_t len = readlinkat(parent_fd, next[1] ? path_name(next) : ".", target,
		                         PATH_MAX - 1);
		if (len < 0 && errno != EINVAL)
			return last_errno();
		if (len <= 0) {
			free(done);
			done = TAKE_PTR(next);
			continue;
		}
		if (++links > LINKS_MAX)
			return -ELOOP;
		if (target[0] == '/')
			done[1] = '\0';
		free(TAKE(ahead,
		          xformat("%.*s/%.*s", (int)len, target, (int)rest.len, rest.data ?: "")));
		rest = span_of(ahead);
	}
	*out = xstrdup(done + 1);
	return 0;
}

static int unreadable(const struct packer *packer, int code, const char *path)
{
	return error_sys(packer->err, code, "cannot read %s%s", packer->origin->is_stage ? "/" : "",
	                 path);
}

static int put(const struct packer *packer, const void *data, size_t len, bool is_time)
{
	return packer->sink->put(packer->sink->owner, (struct span){ data, len }, is_time,
	                         packer->err);
}

static int put_header(const struct packer *packer, enum entry_kind kind, const char *path,
                      const struct stat *st, uint64_t size)
{
	const size_t timeless = offsetof(struct entry, modified_s);
	const struct entry entry = {
		.kind = (uint16_t)kind,
		.mode = st->st_mode & 07777,
		.path_len = (uint32_t)strlen(path),
		.uid = packer->origin->is_stage ? st->st_uid : 0,
		.gid = packer->origin->is_stage ? st->st_gid : 0,
		.size = size,
		.modified_s = st->st_mtim.tv_sec,
		.modified_ns = st->st_mtim.tv_nsec,
	};
	int r;

	if (packer->sink->survey)
		packer->sink->survey(packer->sink->owner, st);
	if ((r = put(packer, &entry, timeless, false)) < 0 ||
	    (r = put(packer, (const char *)&entry + timeless, sizeof(entry) - timeless, true)) < 0)
		return r;
	return put(packer, path, entry.path_len, false);
}

static int put_link(const struct packer *packer, enum entry_kind kind, const char *path,
                    const struct stat *st, struct span target)
{
	int r = put_header(packer, kind, path + packer->prefix_len, st, target.len);

	return r < 0 ? r : put(packer, target.data, target.len, false);
}

static bool is_archive(int fd)
{
	static const char *const compressed[] = { "\x1f\x8b\x08", "BZh", "\3757zXZ",
		                                  "\x28\xb5\x2f\xfd" };
	char head[262];
	ssize_t len = pread(fd, head, sizeof(head), 0);

	ARRAY_EACH(magic, compressed)
		if (len >= (ssize_t)strlen(*magic) && memcmp(head, *magic, strlen(*magic)) == 0)
			return true;
	return len == sizeof(head) && memcmp(head + 257, "ustar", 5) == 0;
}

/* `name` is what the entry is called; `path` is where the file is. */
static int put_file(const struct packer *packer, enum entry_kind kind, int parent_fd,
                    const char *path, const char *name)
{
	/* It may have been replaced by a link or a FIFO since it was looked at. */
	AUTO_CLOSE int fd =
		fd_open(parent_fd, path_name(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0 || !S_ISREG(st.st_mode))
		return unreadable(packer, fd < 0 ? fd : -EINVAL, path);
	if (kind == ENTRY_SOURCE_FILE && packer->sink->refuses_archives && is_archive(fd))
		return error_set(
			packer->err, -ENOTSUP,
			"ADD of an archive (%s) is not supported; COPY it and RUN tar, or make "
			"it a template with `hutch template import`",
			path);

	int r = put_header(packer, kind, name, &st, (uint64_t)st.st_size);
	if (packer->sink->survey)
		return r;
	for (uint64_t left = (uint64_t)st.st_size; r == 0 && left > 0;) {
		ssize_t len = TEMP_FAILURE_RETRY(read(fd, packer->chunk, MIN(left, CHUNK)));

		if (len < 0)
			return unreadable(packer, last_errno(), path);
		if (len == 0)
			return error_set(packer->err, -EBUSY, "%s shrank as it was read; try again",
			                 path);
		r = put(packer, packer->chunk, (size_t)len, false);
		left -= (uint64_t)len;
	}
	return r;
}

static int put_leaf(struct packer *packer, int parent_fd, const char *path, const struct stat *st)
{
	const char *name = path + packer->prefix_len;

	if (S_ISLNK(st->st_mode)) {
		ssize_t len = readlinkat(parent_fd, path_name(path), packer->chunk, PATH_MAX - 1);

		return len < 0 ? unreadable(packer, last_errno(), path)
		               : put_link(packer, ENTRY_SYMLINK, path, st,
		                          (struct span){ packer->chunk, (size_t)len });
	}
	if (S_ISFIFO(st->st_mode))
		return put_header(packer, ENTRY_FIFO, name, st, 0);
	if (!S_ISREG(st->st_mode))
		return error_set(packer->err, -ENOTSUP,
		                 "%s is a device, which a template cannot hold", path);
	if (st->st_nlink > 1) {
		AUTO_FREE char *key =
			xformat("%jx:%jx", (uintmax_t)st->st_dev, (uintmax_t)st->st_ino);
		const json_t *first = json_object_get(packer->linked, key);

		if (first)
			return put_link(packer, ENTRY_HARD_LINK, path, st, json_span(first));
		json_object_set_new(packer->linked, key, json_string_nocheck(name));
	}
	return put_file(packer, ENTRY_FILE, parent_fd, path, name);
}

static int put_levels(const struct packer *packer, struct level *level)
{
	if (!level || TAKE(level->sent, true))
		return 0;

	int r = put_levels(packer, level->parent);
	if (r < 0)
		return r;
	return level->parent ? put_header(packer, ENTRY_FOLDER, level->path + packer->prefix_len,
	                                  level->st, 0)
	                     : put_header(packer, ENTRY_SOURCE_FOLDER, "", level->st, 0);
}

static int list_names(DIR *dir, struct strv *names)
{
	for (struct dirent *entry; dir && (errno = 0, entry = dir_next(dir));)
		strv_add(names, entry->d_name);

	int r = -errno;
	strv_sort(names);
	return r;
}

/* What every sandbox is given is no part of a stage. */
static bool is_sandboxes_own(const struct packer *packer, const char *path)
{
	static const char *const own[] = { ".hutch",
		                           "dev",
		                           "proc",
		                           "sys",
		                           "etc/hostname",
		                           "etc/hosts",
		                           "etc/resolv.conf",
		                           "etc/apt/apt.conf.d/99hutch-user" };

	ARRAY_EACH(item, own)
		if (packer->origin->is_stage && strcmp(path, *item) == 0)
			return true;
	return false;
}

static int put_folder(struct packer *packer, int parent_fd, struct level *level, bool is_ignored);

static int put_child(struct packer *packer, int parent_fd, struct level *parent, const char *name)
{
	AUTO_FREE char *path = join(parent->path, name);
	bool is_ignored = ignore_matches(packer->origin->ignored, path);
	struct stat st;

	if (is_sandboxes_own(packer, path))
		return 0;
	if (strlen(path) >= PATH_MAX || parent->depth == DEPTH_MAX)
		return unreadable(packer, -ENAMETOOLONG, path);
	if (is_ignored && !ignore_may_except(packer->origin->ignored, path))
		return 0;
	if (fstatat(parent_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return unreadable(packer, last_errno(), path);
	if (S_ISDIR(st.st_mode))
		return put_folder(packer, parent_fd,
		                  &(struct level){ parent, path, &st, parent->depth + 1 },
		                  is_ignored);
	/* A socket means nothing without its server. */
	if (is_ignored || S_ISSOCK(st.st_mode))
		return 0;

	int r = put_levels(packer, parent);
	return r < 0 ? r : put_leaf(packer, parent_fd, path, &st);
}

static int put_folder(struct packer *packer, int parent_fd, struct level *level, bool is_ignored)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_DIR DIR *dir = dir_open(parent_fd, level->path[0] ? path_name(level->path) : ".");
	int r = list_names(dir, &names);

	if (!dir || r < 0)
		return unreadable(packer, r, level->path);
	if (!is_ignored)
		r = put_levels(packer, level);
	for (size_t i = 0; r == 0 && i < names.count; i++)
		r = put_child(packer, dirfd(dir), level, names.items[i]);
	return r;
}

/* Returns 1 if .dockerignore leaves nothing of it. `path` has no link in it. */
static int put_resolved(struct packer *packer, const char *source, const char *path)
{
	const struct strv *ignored = packer->origin->ignored;
	bool is_ignored =
		path[0] && (ignore_matches(ignored, path) || ignore_matches(ignored, source));
	AUTO_CLOSE int parent_fd = open_parent(packer->origin->root_fd, path);
	struct stat st;

	if (parent_fd < 0 ||
	    fstatat(parent_fd, path[0] ? path_name(path) : ".", &st, AT_SYMLINK_NOFOLLOW) < 0)
		return unreadable(packer, parent_fd < 0 ? parent_fd : last_errno(), source);
	if (is_ignored && !(S_ISDIR(st.st_mode) && ignore_may_except(ignored, path)))
		return 1;
	if (S_ISREG(st.st_mode))
		return put_file(packer, ENTRY_SOURCE_FILE, parent_fd, path, path_name(source));
	if (!S_ISDIR(st.st_mode))
		return error_set(packer->err, -ENOTSUP, "%s is neither a file nor a folder",
		                 source);

	struct level top = { .path = path, .st = &st };
	packer->prefix_len = path[0] ? strlen(path) + 1 : 0;
	json_object_clear(packer->linked);
	int r = put_folder(packer, parent_fd, &top, is_ignored);
	return r < 0 ? r : !top.sent;
}

/* As in Docker, a wildcard may match nothing, but what is named must be there. */
static int put_source(struct packer *packer, const char *source, bool is_named)
{
	AUTO_FREE char *path = NULL;
	int r = resolve(packer->origin->root_fd, source, &path);

	if ((r == -ENOENT || r == -ENOTDIR) && !is_named)
		return 0;
	if (r == -ENOENT && packer->origin->is_stage)
		return error_set(packer->err, r, "that stage has no /%s", source);
	if (r == -ENOENT)
		return error_set(packer->err, r,
		                 "the context has no %s (neither a link nor .. leads out of it)",
		                 source);
	if (!path)
		return unreadable(packer, r, source);
	r = put_resolved(packer, source, path);
	if (r > 0 && is_named)
		return error_set(packer->err, -ENOENT, "%s is left out by .dockerignore", source);
	return MIN(r, 0);
}

static int put_matches(struct packer *packer, const char *folder, struct span pattern)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *real = NULL;
	struct span part;

	if (!span_take_item(&pattern, '/', &part))
		return put_source(packer, folder, false);
	if (++packer->folders_matched > FOLDERS_MATCHED_MAX)
		return error_set(packer->err, -E2BIG,
		                 "its wildcards lead through more than %d folders; copy a folder "
		                 "that holds them",
		                 FOLDERS_MATCHED_MAX);

	int r = resolve(packer->origin->root_fd, folder, &real);
	AUTO_CLOSE int fd =
		r < 0 ? r : path_open_folder(packer->origin->root_fd, span_of(real), NULL);
	if (fd == -ENOENT || fd == -ENOTDIR)
		return 0;

	AUTO_DIR DIR *dir = fd < 0 ? NULL : dir_open(fd, ".");
	if ((r = fd < 0 ? fd : list_names(dir, &names)) < 0)
		return unreadable(packer, r, folder);
	for (size_t i = 0; r == 0 && i < names.count; i++) {
		AUTO_FREE char *path = join(folder, names.items[i]);

		if (wildcard_match(part, span_of(names.items[i])) &&
		    !is_sandboxes_own(packer, path))
			r = put_matches(packer, path, pattern);
	}
	return r;
}

/* As at E2B, a pattern stands for the folder that it starts in, where only its matches are. */
static int put_uploaded(struct packer *packer, const char *source)
{
	AUTO_CLOSE int parent_fd = open_parent(packer->origin->root_fd, source);
	const char *name = path_name(source), *wild = strpbrk(source, "*?[{(");
	struct stat st;
	bool exists = fstatat(parent_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0;

	if (!exists && wild) {
		const char *slash = memrchr(source, '/', (size_t)(wild - source)) ?: source;
		AUTO_FREE char *folder =
			span_dup((struct span){ source, (size_t)(slash - source) });

		return put_source(packer, folder, true);
	}
	if (!exists || !S_ISLNK(st.st_mode))
		return put_source(packer, source, true);

	ssize_t len = readlinkat(parent_fd, name, packer->chunk, PATH_MAX - 1);
	return len < 0 ? unreadable(packer, last_errno(), source)
	               : put_link(packer, ENTRY_SOURCE_LINK, name, &st,
	                          (struct span){ packer->chunk, (size_t)len });
}

int pack(const struct pack_origin *origin, const struct strv *sources, const struct pack_sink *sink,
         struct error *err)
{
	AUTO_FREE char *chunk = xalloc(CHUNK);
	AUTO_JSON json_t *linked = json_object();
	struct packer packer = { origin, sink, err, chunk, .linked = linked };
	int r = 0;

	for (size_t i = 0; r == 0 && i < sources->count; i++) {
		AUTO_FREE char *clean = path_resolve("/", sources->items[i]);
		struct span source = span_of(clean + 1);

		if (origin->is_upload)
			r = put_uploaded(&packer, source.data);
		else if (!wildcard_is_in(source))
			r = put_source(&packer, source.data, true);
		else if (wildcard_is_valid(source))
			r = put_matches(&packer, "", source);
		else
			r = error_set(err, -EINVAL, "the pattern %s is incomplete; write [ as [[]",
			              source.data);
	}
	return r < 0 ? r : put_header(&packer, ENTRY_END, "", &(struct stat){ 0 }, 0);
}
