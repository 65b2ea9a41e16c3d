#include "isolation/landlock/folder.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"

#define PREFIX "hutch-run-v1-"
#define RANDOM_LEN 8
#define ATTEMPTS_MAX 8

/* -EAGAIN if a sweep came between making the folder and locking it. */
static int claim(struct private_folder *folder, const char *parent)
{
	char random[RANDOM_LEN + 1];
	struct stat st;

	text_random(random, sizeof(random), ALPHABET_ID);
	AUTO_FREE char *path = xformat("%s/" PREFIX "%s", parent, random);
	if (mkdir(path, 0700) < 0)
		return last_errno();

	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &st) < 0 || st.st_nlink == 0)
		return -EAGAIN;
	folder->fd = TAKE_FD(fd);
	folder->path = TAKE_PTR(path);
	return 0;
}

int private_folder_create(struct private_folder *folder, const struct policy *policy,
                          struct error *err)
{
	static const char *const parts[] = { "home", "tmp", "shm", "etc" };
	const char *named = env_get(policy->context->env, "TMPDIR");
	AUTO_FREE char *given =
		path_resolve(policy->context->cwd, named && *named ? named : "/tmp");
	AUTO_FREE char *parent = path_make_real(given);
	int r = -EAGAIN;

	*folder = (struct private_folder){ .fd = -1 };
	for (int attempt = 0; r == -EAGAIN && attempt < ATTEMPTS_MAX; attempt++)
		r = claim(folder, parent);
	for (size_t i = 0; r == 0 && i < ARRAY_LEN(parts); i++)
		r = sys_result(mkdirat(folder->fd, parts[i], 0700));
	if (r < 0)
		return error_sys(
			err, r,
			"set TMPDIR to a writable folder; cannot create the sandbox's in %s",
			given);
	folder->home = policy->kept_home ? path_make_real(policy->kept_home)
	                                 : path_resolve(folder->path, "home");
	folder->tmp = path_resolve(folder->path, "tmp");
	folder->etc = path_resolve(folder->path, "etc");
	return 0;
}

/* Opens the folder beneath `top` that is to hold `path`. A kept home is a guest's work. */
static int open_parent(const char *top, const char *path)
{
	AUTO_CLOSE int top_fd = fd_open(AT_FDCWD, top, O_PATH | O_DIRECTORY, 0);
	const struct span parent = { path, (size_t)(path_name(path) - path) };

	return top_fd < 0 ? top_fd : path_open_folder(top_fd, parent, &(struct path_maker){ 0700 });
}

/* It gives way to whatever an earlier run has left there. */
static int write_file(const char *top, const char *path, const char *text)
{
	AUTO_CLOSE int parent_fd = open_parent(top, path);
	AUTO_CLOSE int fd = parent_fd < 0 ? parent_fd
	                                  : fd_open(parent_fd, path_name(path),
	                                            O_WRONLY | O_CREAT | O_EXCL, 0600);

	if (fd == -EEXIST || fd == -ELOOP || fd == -ENOTDIR)
		return 0;
	return fd < 0 ? fd : fd_write_all(fd, span_of(text));
}

/* As at other levels, the folders of --out are there from the start. */
static int make_outputs(const struct private_folder *folder, const struct policy *policy,
                        struct error *err)
{
	for (size_t i = 0; i < policy->output_count; i++) {
		const char *path = policy->outputs[i].path;

		if (policy_mount_at(policy, path))
			continue;
		AUTO_FREE char *inside = xformat("%s/", path + strlen(policy->context->home));
		AUTO_CLOSE int fd = open_parent(folder->home, inside);
		if (fd < 0)
			return error_sys(err, fd, "cannot create %s in the sandbox", path);
	}
	return 0;
}

int private_folder_furnish(const struct private_folder *folder, const struct policy *policy,
                           struct strv *env, struct error *err)
{
	const char *home = policy->context->home;
	AUTO_FREE char *git_config = path_resolve(folder->etc, "gitconfig");

	/* git would otherwise stop at the host's files, which it can see but not read. */
	env_set(env, "GIT_CONFIG_SYSTEM", git_config);
	env_set(env, "GIT_ATTR_NOSYSTEM", "1");
	for (size_t i = 0; i < policy->file_count; i++) {
		const struct policy_file *file = &policy->files[i];
		AUTO_FREE char *path = path_resolve(home, file->path);
		int r;

		if (strcmp(path, "/etc/gitconfig") == 0)
			r = write_file(folder->etc, "gitconfig", file->text);
		else if (path_within(path, home))
			r = write_file(folder->home, path + strlen(home), file->text);
		else
			return error_set(
				err, -ENOTSUP,
				"the landlock level has no mounts, so it can put files only in "
				"the home folder, not at %s",
				file->path);
		if (r < 0)
			return error_sys(err, r, "cannot put %s in the sandbox", file->path);
	}
	return make_outputs(folder, policy, err);
}

void private_folder_link(const struct private_folder *folder, const struct policy *policy,
                         const char *path)
{
	const char *home = policy->context->home;

	/* In a kept home the link would stay, and be in the way of another level's mount. */
	if (policy->kept_home || !path_within(path, home) || strcmp(path, home) == 0)
		return;

	/* This fails, and no harm is done, for a path within one that is linked already. */
	AUTO_CLOSE int parent_fd = open_parent(folder->home, path + strlen(home));
	if (parent_fd >= 0)
		SYS(symlinkat, path, parent_fd, path_name(path));
}

void private_folder_sweep(const struct private_folder *folder)
{
	AUTO_DIR DIR *parent = dir_open(folder->fd, "..");

	for (struct dirent *entry; (entry = dir_next(parent));) {
		struct span name = span_of(entry->d_name);
		struct stat st;

		if (!span_take_prefix(&name, PREFIX) || name.len != RANDOM_LEN)
			continue;
		AUTO_CLOSE int fd = fd_open(dirfd(parent), entry->d_name,
		                            O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
		if (fd >= 0 && fstat(fd, &st) == 0 && st.st_uid == geteuid() &&
		    flock(fd, LOCK_EX | LOCK_NB) == 0)
			tree_remove(dirfd(parent), entry->d_name);
	}
}

void private_folder_remove(struct private_folder *folder)
{
	if (folder->path)
		tree_remove(AT_FDCWD, folder->path);
	fd_close(&folder->fd);
	free(folder->path);
	free(folder->home);
	free(folder->tmp);
	free(folder->etc);
	*folder = (struct private_folder){ .fd = -1 };
}
