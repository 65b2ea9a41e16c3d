#include "layers/toolchains.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "layers/host.h"

#define SHOWN_MAX 256
#define HOPS_MAX 4

/* Version managers, known by their folder's name, with the parts that their shims use. */
static const struct manager {
	const char *folder, *parts;
	const char *versions; /* where among those its installations are, if it has any */
	int depth;
	const char *beside; /* parts of the folder that holds it, which its links lead into */
} managers[] = {
	{ ".pyenv", "bin libexec plugins pyenv.d shims version versions", "versions", 1 },
	{ ".rbenv", "bin libexec plugins rbenv.d shims version versions" },
	{ ".asdf", "bin lib installs plugins shims", "installs", 2 },
	{ ".volta", "bin tools", "tools/image", 2 },
	{ ".cargo", "bin" },
	{ ".bun", "bin install/global/node_modules" },
	{ ".deno", "bin" },
	{ ".yarn", "bin", .beside = ".config/yarn/global/node_modules" },
	{ ".linuxbrew", "bin sbin lib libexec include share opt Cellar Caskroom" },
	/* Not all of share/, which is where applications keep their data. */
	{ ".local",
	  "bin lib share/uv/python share/uv/tools share/pipx/venvs pipx/venvs "
	  "share/claude/versions",
	  .beside = ".codex/packages/standalone" },
};

/* An installation prefix, a venv or a conda environment. Not etc/, nor the files at its top. */
#define PREFIX_PARTS                                                                               \
	"bin sbin lib lib64 libexec include pyvenv.cfg pkg/include pkg/tool ssl/cacert.pem "       \
	"ssl/cert.pem x86_64-conda-linux-gnu aarch64-conda-linux-gnu"

struct search {
	struct toolchains *found;
	const struct strv *env;
	const char *home;
	struct strv roots; /* those that have been dealt with */
};

/* Folders that hold far more than programs, whoever puts them on PATH. */
static bool is_too_broad(const struct search *search, const char *path)
{
	static const char *const shared[] = { "/tmp", "/var/tmp", "/run", "/mnt", "/opt", "/srv" };
	static const char *const never[] = { "/proc", "/sys", "/dev", "/etc" };

	ARRAY_EACH(folder, shared) {
		if (path_within(*folder, path))
			return true;
	}
	ARRAY_EACH(folder, never) {
		if (path_within(path, *folder))
			return true;
	}
	/* WSL puts the Windows drives' folders on PATH. */
	bool is_drive = path_within(path, "/mnt") && path[5] && (!path[6] || path[6] == '/');
	return is_drive || path_within(search->home, path);
}

static void show(struct search *search, const char *path)
{
	struct strv *shown = &search->found->shown;
	struct stat st;

	if (host_template_shows(path) || lstat(path, &st) < 0)
		return;
	if (S_ISLNK(st.st_mode)) {
		/* A link planted in a project's venv must not bring the home folder into view. */
		AUTO_FREE char *target = realpath(path, NULL);
		AUTO_FREE char *parent = path_parent(path);
		AUTO_FREE char *real_parent = realpath(parent, NULL);
		bool is_program_folder = target && strcmp(path_name(target), "bin") == 0;

		if (!target || !real_parent || is_too_broad(search, target) ||
		    (!is_program_folder &&
		     (!path_within(target, real_parent) || is_too_broad(search, real_parent))))
			return;
	}
	for (size_t i = 0; i < shown->count; i++) {
		if (path_within(path, shown->items[i]))
			return;
		if (path_within(shown->items[i], path)) {
			free(shown->items[i]);
			shown->items[i--] = shown->items[--shown->count];
			shown->items[shown->count] = NULL;
		}
	}
	strv_add(shown, path);
}

/* Is there no link on the way from `root` to the last part of `path`? */
static bool is_direct(const char *root, struct span path)
{
	AUTO_CLOSE int root_fd = fd_open(AT_FDCWD, root, O_PATH | O_DIRECTORY, 0);

	while (!span_ends_with(path, "/"))
		path.len--;
	AUTO_CLOSE int fd = path_open_folder(root_fd, path, NULL);
	return fd >= 0;
}

static void show_parts(struct search *search, const char *root, const char *parts)
{
	struct span part;

	for (struct span rest = span_of(parts); span_take_item(&rest, ' ', &part);) {
		AUTO_FREE char *path = xformat("%s/%.*s", root, (int)part.len, part.data);

		if (!span_has(part, '/') || is_direct(root, part))
			show(search, path);
	}
}

static bool has(const char *root, const char *name)
{
	AUTO_FREE char *path = path_resolve(root, name);

	return access(path, F_OK) == 0;
}

static void mask(struct search *search, const char *root, const char *name)
{
	AUTO_FREE char *path = path_resolve(root, name);
	struct stat st;

	if (lstat(path, &st) == 0 && S_ISREG(st.st_mode))
		strv_push(&search->found->masked, TAKE_PTR(path));
}

/*
 * A manager's installed versions are shown whole, and each may have its index's password at its
 * top. They lie `depth` folders beneath `name`.
 */
static void mask_versions(struct search *search, const char *root, const char *name, int depth)
{
	AUTO_FREE char *folder = path_resolve(root, name);
	AUTO_DIR DIR *dir = dir_open(AT_FDCWD, folder);

	for (struct dirent *entry; (entry = dir_next(dir));) {
		AUTO_FREE char *version = path_resolve(folder, entry->d_name);

		if (entry->d_type == DT_LNK)
			continue;
		if (depth > 1) {
			mask_versions(search, version, ".", depth - 1);
			continue;
		}
		mask(search, version, "pip.conf");
		mask(search, version, ".condarc");
		mask(search, version, "etc/npmrc");
		if (strcmp(name, "envs") != 0)
			mask_versions(search, version, "envs", 1);
	}
}

static void add_rustup(struct search *search)
{
	const char *named = env_get(search->env, "RUSTUP_HOME");
	AUTO_FREE char *root = path_resolve(search->home, named ? named : ".rustup");

	show_parts(search, root, "toolchains settings.toml");
	if (named)
		env_set(&search->found->env, "RUSTUP_HOME", root);
}

static bool is_new_root(struct search *search, const char *root)
{
	if (strv_has(&search->roots, root))
		return false;
	strv_add(&search->roots, root);
	return true;
}

static bool add_managed(struct search *search, const char *folder)
{
	struct span rest = span_of(folder), name;

	while (span_take_item(&rest, '/', &name)) {
		ARRAY_EACH(manager, managers) {
			if (!span_is(name, manager->folder))
				continue;
			AUTO_FREE char *root = span_dup(span_head(
				span_of(folder), (size_t)(name.data - folder) + name.len));
			if (is_new_root(search, root)) {
				AUTO_FREE char *parent = path_parent(root);

				show_parts(search, root, manager->parts);
				show_parts(search, parent, manager->beside);
				if (manager->versions)
					mask_versions(search, root, manager->versions,
					              manager->depth);
			}
			/* Whatever else is beneath ~/.local is an installation of its own. */
			AUTO_FREE char *bin = path_resolve(root, "bin");
			return !span_is(name, ".local") || strcmp(folder, bin) == 0;
		}
	}
	return false;
}

/* A venv's interpreter is a link into the installation that it was made from. */
static char *find_base_of_venv(const char *root)
{
	AUTO_FREE char *config = path_resolve(root, "pyvenv.cfg");
	AUTO_BUF struct buf text = { 0 };
	struct span line, key;

	file_read(AT_FDCWD, config, &text, 64 * KIB);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		if (!span_take_until(&line, '=', &key) || !span_is(span_trim(key), "home"))
			continue;
		AUTO_FREE char *value = span_dup(span_trim(line));
		AUTO_FREE char *base = path_resolve(root, value);
		/* A guest may have written this file, so it can name nothing but an interpreter. */
		bool is_python = strcmp(path_name(base), "bin") == 0 && has(base, "python3");
		return is_python ? TAKE_PTR(base) : NULL;
	}
	return NULL;
}

/* Returns another folder of programs that this one depends on, if there is one. */
static char *add_folder(struct search *search, const char *folder)
{
	AUTO_FREE char *root = path_parent(folder);
	const char *name = path_name(folder);

	if (strcmp(name, "bin") == 0 && strstr(folder, "cargo") && has(folder, "rustup"))
		add_rustup(search);
	if (host_template_shows(folder) || is_too_broad(search, folder) || access(folder, F_OK) < 0)
		return NULL;

	/* A venv that a guest replaced by a link must not make an installation of what it names. */
	AUTO_FREE char *real_root = realpath(root, NULL);
	bool is_prefix = (strcmp(name, "bin") == 0 || strcmp(name, "condabin") == 0) &&
	                 !is_too_broad(search, root) && real_root &&
	                 !is_too_broad(search, real_root) &&
	                 strcmp(path_name(real_root), ".local") != 0;
	if (add_managed(search, folder) || !is_prefix || !is_new_root(search, root)) {
		show(search, folder);
		return NULL;
	}
	show(search, folder);
	show_parts(search, root, PREFIX_PARTS);
	/* These names could be a project's own, so each needs a sign of an installation. */
	if (has(root, "conda-meta") || has(root, "lib") || has(root, "include"))
		show_parts(search, root, "share");
	if (has(folder, "gofmt"))
		show_parts(search, root, "src go.env VERSION");
	if (has(folder, "java"))
		show_parts(search, root, "conf release");
	return find_base_of_venv(root);
}

void toolchains_find(struct toolchains *out, const struct strv *env, const char *home)
{
	struct search search = { out, env, home, { 0 } };
	struct span rest = span_of(env_get(env, "PATH")), entry;

	*out = (struct toolchains){ 0 };
	while (out->shown.count < SHOWN_MAX && span_take_item(&rest, ':', &entry)) {
		AUTO_FREE char *given = span_dup(entry);
		char *folder = given[0] == '/' ? path_resolve("/", given) : NULL;

		for (int hop = 0; folder && hop < HOPS_MAX; hop++) {
			AUTO_FREE char *current = folder;

			folder = add_folder(&search, current);
		}
		free(folder);
	}
	strv_done(&search.roots);
}

void toolchains_done(struct toolchains *toolchains)
{
	strv_done(&toolchains->shown);
	strv_done(&toolchains->masked);
	strv_done(&toolchains->env);
}
