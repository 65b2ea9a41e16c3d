#include "cli/profiles.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "policy/file.h"

#define APPLIED_MAX 64

/* The profiles that are being applied, the innermost first. */
static const struct chain {
	const char *path;
	const struct chain *outer;
} * innermost;

int policy_file_read(struct document *out, const char *path, struct error *err)
{
	/* Not file_read(): `--policy <(...)` is a pipe. */
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY, 0);
	AUTO_BUF struct buf text = { 0 };
	int r = fd < 0 ? fd : fd_read_all(fd, &text, POLICY_FILE_MAX);

	if (r == -EFBIG)
		return error_set(err, r, "the policy file %s is larger than 1M", path);
	if (r < 0)
		return error_sys(err, r, "cannot read the policy file %s", path);
	return document_parse(out, path, buf_span(&text), err);
}

int policy_file_apply(struct policy *policy, const char *path, struct error *err)
{
	AUTO_DOCUMENT struct document document = { 0 };

	return policy_file_read(&document, path, err)
	               ?: policy_apply_document(policy, &document, err);
}

static int find_folders(const struct policy_context *context, struct strv *out, struct error *err)
{
	/* A relative one would lie in the project. */
	const char *xdg = env_get(context->env, "XDG_CONFIG_HOME");
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	if (r < 0)
		return r;
	strv_push(out, xdg && xdg[0] == '/'
	                       ? path_resolve(xdg, "hutch/profiles")
	                       : path_resolve(context->home, ".config/hutch/profiles"));
	strv_push(out, path_resolve(libexec, "../../share/hutch/profiles"));
	return 0;
}

static int refuse_name(const struct strv *folders, const char *name, struct error *err)
{
	AUTO_STRV struct strv names = { 0 };

	for (size_t i = 0; i < folders->count; i++) {
		AUTO_FREE char *real = path_make_real(folders->items[i]);
		AUTO_DIR DIR *dir = dir_open(AT_FDCWD, real);

		for (struct dirent *entry; (entry = dir_next(dir));) {
			if (!span_ends_with(span_of(entry->d_name), ".json"))
				continue;
			*strrchr(entry->d_name, '.') = '\0';
			if (!strv_has(&names, entry->d_name))
				strv_add(&names, entry->d_name);
		}
	}
	strv_sort(&names);
	error_format(err, -ENOENT, false, "there is no profile '%s'; write %s/%s.json", name,
	             folders->items[0], name);
	for (size_t i = 0; i < names.count; i++)
		error_append(err, "%s%s", i ? ", " : ", or choose from ", names.items[i]);
	return -ENOENT;
}

static bool is_being_applied(const char *path)
{
	for (const struct chain *link = innermost; link; link = link->outer)
		if (strcmp(link->path, path) == 0)
			return true;
	return false;
}

int profiles_apply(struct policy *policy, const char *name, struct error *err)
{
	AUTO_STRV struct strv folders = { 0 };
	bool in_circle = false;
	struct stat st;

	if (++policy->profiles_applied > APPLIED_MAX)
		return error_set(err, -E2BIG, "more than %d profiles", APPLIED_MAX);
	if (find_folders(policy->context, &folders, err) < 0)
		return err->code;
	for (size_t i = 0; i < folders.count; i++) {
		AUTO_FREE char *path = xformat("%s/%s.json", folders.items[i], name);

		/* One that cannot be read may be the stricter, so it is not passed over. */
		if (lstat(path, &st) < 0 && (errno == ENOENT || errno == ENOTDIR))
			continue;
		in_circle = is_being_applied(path);
		if (in_circle)
			continue;
		const struct chain link = { path, innermost };
		innermost = &link;
		int r = policy_file_apply(policy, path, err);
		innermost = link.outer;
		return r;
	}
	return in_circle ? error_set(err, -ELOOP, "the profile '%s' builds on itself", name)
	                 : refuse_name(&folders, name, err);
}
