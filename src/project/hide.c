/*
 * A pattern is split into the folder that it starts from, which has no wildcard, and its other
 * parts. The patterns that start from one folder share one walk, which follows no link and enters
 * only the folders in which one of them could still match.
 */
#include "project/hide.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "project/files.h"
#include "project/shown.h"

#define DEPTH_MAX 256
#define WILDCARDS "*?[\\"

static const char *const default_patterns[] = {
	".env",  ".env.*", ".npmrc", ".pypirc", ".netrc", ".git-credentials", "*.key",
	"*.pem", "*.p12",  "*.pfx",  "id_rsa",  "id_dsa", "id_ecdsa",         "id_ed25519",
};
static const char *const example_patterns[] = {
	".env*.example", ".env*.sample",   ".env*.template",
	".env*.dist",    ".env.example.*", ".env.sample.*",
};

struct pattern {
	char *top;
	struct strv parts;
};

struct patterns {
	struct pattern *items;
	size_t count;
};

struct search {
	const struct policy *policy;
	struct patterns hidden, exempt;
	struct strv *found;
	struct error *err;
};

enum match {
	MATCH_NONE,
	MATCH_BENEATH, /* something in this folder might */
	MATCH_FULL,    /* the path does, or a folder that holds it */
};

static void patterns_done(struct patterns *patterns)
{
	for (size_t i = 0; i < patterns->count; i++) {
		free(patterns->items[i].top);
		strv_done(&patterns->items[i].parts);
	}
	free(patterns->items);
}

static void search_done(struct search *search)
{
	patterns_done(&search->hidden);
	patterns_done(&search->exempt);
}

static int split_pattern(struct search *search, struct patterns *patterns, const char *text)
{
	const char *slash = memrchr(text, '/', MIN(strcspn(text, WILDCARDS), strlen(text) - 1));
	struct span start = { text, slash ? (size_t)(slash + 1 - text) : 0 };
	struct span rest = span_after(span_of(text), start.len), part;
	AUTO_FREE char *top = policy_resolve_path(search->policy, start.len ? start : SPAN("."));
	struct pattern *pattern = &APPEND(patterns->items, patterns->count);

	*pattern = (struct pattern){ path_make_real(top) };
	/* Accepted, these would match nothing, and the file would stay readable. */
	if (text[0] == '!' || (strchr(text, '{') && strchr(text, ',')))
		return error_set(search->err, -EINVAL,
		                 "the pattern '%s' cannot be applied: there is no ! or {a,b}; give "
		                 "each pattern "
		                 "its own --hide or --show",
		                 text);
	while (span_take_item(&rest, '/', &part)) {
		if (span_is(part, "..") || span_is(part, ".") ||
		    (span_find(part, SPAN("**")) != SIZE_MAX && part.len > 2))
			return error_set(search->err, -EINVAL,
			                 "the pattern '%s' cannot be applied: it must end in a "
			                 "name, and ** must stand "
			                 "between slashes, as in '**/*.pem'",
			                 text);
		if (part.len > 0)
			strv_push(&pattern->parts, span_dup(part));
	}
	return 0;
}

static int add_pattern(struct search *search, struct patterns *patterns, const char *text)
{
	if (split_pattern(search, patterns, text) < 0)
		return policy_blame(search->policy, "pattern", text, search->err);
	return 0;
}

static enum match match_parts(char *const *parts, struct span path)
{
	char name[NAME_MAX + 1];
	struct span first;

	if (!parts || !*parts)
		return MATCH_FULL;
	if (strcmp(*parts, "**") == 0) {
		do {
			if (match_parts(parts + 1, path) == MATCH_FULL)
				return MATCH_FULL;
		} while (span_take_item(&path, '/', &first));
		return MATCH_BENEATH;
	}
	if (!span_take_item(&path, '/', &first))
		return MATCH_BENEATH;
	first = span_head(first, NAME_MAX);
	*(char *)mempcpy(name, first.data, first.len) = '\0';
	return fnmatch(*parts, name, 0) == 0 ? match_parts(parts + 1, path) : MATCH_NONE;
}

static enum match match(const struct patterns *patterns, const char *path)
{
	enum match best = MATCH_NONE;

	for (size_t i = 0; best != MATCH_FULL && i < patterns->count; i++) {
		const struct pattern *pattern = &patterns->items[i];
		enum match found = path_within(pattern->top, path) ? MATCH_BENEATH : MATCH_NONE;

		if (path_within(path, pattern->top)) {
			struct span rest = span_after(span_of(path), strlen(pattern->top));

			span_take_prefix(&rest, "/");
			found = match_parts(pattern->parts.items, rest);
		}
		best = MAX(best, found);
	}
	return best;
}

/* Is it shown, or does it hold something that is? */
static bool leads_to_shown(const struct policy *policy, const char *path)
{
	for (size_t i = 0; i < policy->mount_count; i++)
		if (path_within(path, mount_source(&policy->mounts[i])) ||
		    path_within(mount_source(&policy->mounts[i]), path))
			return true;
	return false;
}

/* A link is as readable as what it leads to, so that is what is hidden. */
static int add_found(struct search *search, const char *path)
{
	const struct policy *policy = search->policy;
	AUTO_FREE char *real = realpath(path, NULL);
	bool is_shut = !real && errno == EACCES;

	if (match(&search->exempt, path) == MATCH_FULL || (!real && !is_shut))
		return 0;
	/* An earlier guest may have shut the folder, and this one could open it again. */
	if (is_shut)
		return error_set(search->err, -EACCES,
		                 "cannot hide %s, as a folder on the way to it is shut; `chmod "
		                 "u+x` that, or exempt it with --show",
		                 path);
	for (size_t i = 0; i < policy->mount_count; i++)
		if (path_within(mount_source(&policy->mounts[i]), real) &&
		    strcmp(real, path) == 0 && strcmp(real, mount_source(&policy->mounts[i])) != 0)
			return error_set(search->err, -EINVAL,
			                 "%s is to be hidden, but holds %s, which is to be shown; "
			                 "drop one of the two",
			                 real, policy->mounts[i].source);
	if (!shown_anywhere(policy, real, false) ||
	    (strcmp(real, path) != 0 && path_within(policy->context->cwd, real)))
		return 0;
	if (search->found->count == HIDDEN_MAX)
		return error_set(
			search->err, -E2BIG,
			"more than %d paths are to be hidden; hide a folder that holds them",
			HIDDEN_MAX);
	strv_push(search->found, TAKE_PTR(real));
	return 0;
}

static bool is_folder(DIR *dir, const struct dirent *entry)
{
	struct stat st;

	if (entry->d_type != DT_UNKNOWN)
		return entry->d_type == DT_DIR;
	return fstatat(dirfd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISDIR(st.st_mode);
}

/* Does --show name something in this folder, other than by a pattern that could match anywhere? */
static bool holds_exempt(const struct search *search, const char *path)
{
	for (size_t i = 0; i < search->exempt.count; i++)
		if (path_within(search->exempt.items[i].top, path))
			return true;
	return false;
}

static int walk(struct search *search, int parent_fd, const char *name, const char *path, int depth)
{
	AUTO_DIR DIR *dir = dir_open(parent_fd, name);
	int r = 0;

	if (depth == DEPTH_MAX)
		return error_set(search->err, -ELOOP,
		                 "cannot apply --hide more than %d folders deep, in %s", DEPTH_MAX,
		                 path);
	/* Its owner, the guest, could make it readable again. */
	if (!dir && errno == EACCES)
		return add_found(search, path);
	if (!dir)
		return errno == ENOENT || errno == ENOTDIR
		               ? 0
		               : error_errno(search->err, "cannot apply --hide in %s", path);
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		AUTO_FREE char *child = xformat("%s/%s", path[1] ? path : "", entry->d_name);
		enum match found = match(&search->hidden, child);
		bool enters = found != MATCH_NONE && is_folder(dir, entry) &&
		              (found == MATCH_BENEATH || holds_exempt(search, child));

		if (enters && leads_to_shown(search->policy, child))
			r = walk(search, dirfd(dir), entry->d_name, child, depth + 1);
		else if (found == MATCH_FULL)
			r = add_found(search, child);
	}
	return r;
}

static bool matches_any(const char *const *patterns, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++)
		if ((patterns[i][0] == '*'
		             ? span_ends_with(span_of(name), patterns[i] + 1)
		             : patterns[i][0] == name[0] && fnmatch(patterns[i], name, 0) == 0))
			return true;
	return false;
}

static bool is_only_public(int dir_fd, const char *name)
{
	AUTO_BUF struct buf text = { 0 };

	return span_ends_with(span_of(name), ".pem") &&
	       regular_read(dir_fd, name, &text, MIB) == 0 &&
	       span_find(buf_span(&text), SPAN("-----BEGIN ")) != SIZE_MAX &&
	       span_find(buf_span(&text), SPAN("PRIVATE")) == SIZE_MAX;
}

static int add_defaults(struct search *search)
{
	const char *cwd = search->policy->context->cwd;
	struct stat st;
	int r = 0;

	if (!shown_anywhere(search->policy, cwd, false))
		return 0;
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, cwd);
	if (!dir)
		return error_errno(search->err, "cannot look for files to hide in %s", cwd);
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		const char *name = entry->d_name;

		/* A folder named .env is a Python environment. */
		if (!matches_any(default_patterns, ARRAY_LEN(default_patterns), name) ||
		    matches_any(example_patterns, ARRAY_LEN(example_patterns), name) ||
		    (fstatat(dirfd(dir), name, &st, 0) == 0 && S_ISDIR(st.st_mode)) ||
		    is_only_public(dirfd(dir), name))
			continue;
		AUTO_FREE char *path = path_resolve(cwd, name);
		const struct policy_mount *mount = policy_mount_at(search->policy, path);
		if (!mount || mount->narrows || strcmp(mount->source, path) != 0)
			r = add_found(search, path);
	}
	return r;
}

static bool is_walked_earlier(const struct patterns *patterns, size_t index)
{
	for (size_t i = 0; i < index; i++)
		if (strcmp(patterns->items[i].top, patterns->items[index].top) == 0)
			return true;
	return false;
}

static void keep_outermost(const struct strv *all, struct strv *out)
{
	for (size_t i = 0; i < all->count; i++) {
		bool covered = false;

		for (size_t j = 0; !covered && j < out->count; j++)
			covered = path_within(all->items[i], out->items[j]);
		if (!covered)
			strv_add(out, all->items[i]);
	}
}

int hide_find(const struct policy *policy, struct strv *out, struct error *err)
{
	AUTO_STRV struct strv found = { 0 };
	CLEANUP(search_done) struct search search = { policy, .found = &found, .err = err };
	int r = 0;

	for (size_t i = 0; r == 0 && i < policy->hidden.count; i++)
		r = add_pattern(&search, &search.hidden, policy->hidden.items[i]);
	for (size_t i = 0; r == 0 && i < policy->exempt.count; i++)
		r = add_pattern(&search, &search.exempt, policy->exempt.items[i]);
	if (r == 0)
		r = add_defaults(&search);
	for (size_t i = 0; r == 0 && i < search.hidden.count; i++) {
		const char *top = search.hidden.items[i].top;

		if (!is_walked_earlier(&search.hidden, i) && leads_to_shown(policy, top))
			r = walk(&search, AT_FDCWD, top, top, 0);
	}
	strv_sort(&found);
	keep_outermost(&found, out);
	return r;
}
