/* The store's folder, its locks, and the way into its id range. */
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/linux.h"
#include "base/path.h"
#include "base/program.h"
#include "base/text.h"
#include "base/tree.h"
#include "layers/identity.h"
#include "layers/store_internal.h"
#include "state/state.h"

#define STORE_FOLDER "templates"
#define STORE_FORMAT 1

int store_lock(const struct template_store *store, const char *path, int operation)
{
	AUTO_CLOSE int fd = fd_open(store->fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);

	if (fd < 0)
		return fd;
	return TEMP_FAILURE_RETRY(flock(fd, operation)) < 0 ? last_errno() : TAKE_FD(fd);
}

char *store_work_name(void)
{
	char unique[17];

	text_random(unique, sizeof(unique), ALPHABET_ID);
	return xformat(STORE_WORK "/%s", unique);
}

int store_sync_folder(const struct template_store *store, const char *folder)
{
	AUTO_CLOSE int fd = fd_open(store->fd, folder, O_RDONLY | O_DIRECTORY, 0);

	return fd < 0 ? fd : sys_result(fsync(fd));
}

int store_write(const struct template_store *store, const char *folder, const char *name,
                struct span contents)
{
	AUTO_FREE char *draft = store_work_name(), *path = xformat("%s/%s", folder, name);
	AUTO_CLOSE int fd = fd_open(store->fd, draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
	int r = fd < 0 ? fd : fd_write_all(fd, contents);

	if (r == 0 && (fsync(fd) < 0 || renameat(store->fd, draft, store->fd, path) < 0))
		r = last_errno();
	if (r < 0)
		unlinkat(store->fd, draft, 0);
	return r < 0 ? r : store_sync_folder(store, folder);
}

/* The store itself is private, so no other user of the host reaches a layer's setuid programs. */
static int lay_out(const struct template_store *store)
{
	static const char *const folders[] = { STORE_LAYERS, STORE_RECORDS, STORE_NAMES,
		                               STORE_STEPS, STORE_WORK };
	AUTO_FREE char *line = xformat("%d\n", STORE_FORMAT);

	ARRAY_EACH(folder, folders) {
		if ((mkdirat(store->fd, *folder, 0755) < 0 && errno != EEXIST) ||
		    fchmodat(store->fd, *folder, 0755, 0) < 0)
			return last_errno();
	}
	AUTO_CLOSE int lock_fd = store_lock(store, ".", LOCK_SH);
	return lock_fd < 0 ? lock_fd : store_write(store, ".", "format", span_of(line));
}

int template_store_open(struct template_store *store, const char *state_path, bool create,
                        struct error *err)
{
	uint64_t format = 0;

	*store = (struct template_store){ .path = path_resolve(state_path, STORE_FOLDER) };
	store->fd = state_open_part(state_path, STORE_FOLDER, create, err);
	if (store->fd < 0)
		return store->fd;

	int r = faccessat(store->fd, "format", F_OK, 0) < 0 ? lay_out(store) : 0;
	if (r < 0)
		return error_sys(err, r, "cannot write to %s", store->path);
	if (!file_read_number(store->fd, "format", "", &format) || format != STORE_FORMAT)
		return error_set(
			err, -ENOTSUP,
			"the templates in %s are not in format %d; use the version of hutch "
			"that wrote them, or set HUTCH_HOME to another folder",
			store->path, STORE_FORMAT);

	AUTO_CLOSE int state_fd = fd_open(AT_FDCWD, state_path, O_RDONLY | O_DIRECTORY, 0);
	if (state_fd < 0)
		return error_sys(err, state_fd, "cannot open %s", state_path);
	return identity_establish(state_fd, &store->ids, err);
}

void template_store_done(struct template_store *store)
{
	if (store->path)
		fd_close(&store->fd);
	free(TAKE_PTR(store->path));
}

static int become_root(const struct ids *ids, int namespace_fd, pid_t parent, struct error *err)
{
	if (setns(namespace_fd, CLONE_NEWUSER) < 0 ||
	    (ids->kind != IDS_SINGLE && setgroups(0, NULL) < 0) || setresgid(0, 0, 0) < 0 ||
	    setresuid(0, 0, 0) < 0)
		return error_errno(err, "cannot enter the user namespace of the templates' files");
	/* Only now, since a change of ids clears it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return getppid() == parent ? 0 : error_set(err, -ECANCELED, "hutch has ended");
}

int template_store_run_inside(const struct template_store *store,
                              int (*function)(void *context, struct error *err), void *context,
                              struct error *err)
{
	const struct id_map map = id_map_outer(&store->ids);
	AUTO_CLOSE int namespace_fd = ids_open_new_namespace(&map, err);
	struct error outcome = { 0 };
	int ends[2], status = 0;

	if (namespace_fd < 0) {
		error_append(err, "; templates need user namespaces: see `hutch doctor`");
		return namespace_fd;
	}
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_errno(err, "cannot create a pipe");
	AUTO_CLOSE int read_fd = ends[0], write_fd = ends[1];
	pid_t parent = getpid(), pid = fork();
	if (pid < 0)
		return error_errno(err, "cannot start a process");
	if (pid == 0) {
		int r = become_root(&store->ids, namespace_fd, parent, &outcome);

		outcome.code = r < 0 ? r : function(context, &outcome);
		_exit(fd_write_all(write_fd, (struct span){ (char *)&outcome, sizeof(outcome) }) <
		      0);
	}
	fd_close(&write_fd);
	ssize_t len = TEMP_FAILURE_RETRY(read(read_fd, &outcome, sizeof(outcome)));
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	if (len != sizeof(outcome))
		return error_set(err, -EIO,
		                 "the process that handles a layer's files ended with %d",
		                 program_exit_code(status));
	outcome.text[sizeof(outcome.text) - 1] = '\0';
	if (outcome.code < 0)
		*err = outcome;
	return outcome.code;
}

int store_run_with_access(const struct template_store *store,
                          int (*function)(void *context, struct error *err), void *context,
                          struct error *err)
{
	if (store->ids.kind == IDS_RESERVED)
		return function(context, err);
	return template_store_run_inside(store, function, context, err);
}

struct removal {
	int dir_fd;
	const char *name;
};

static int remove_tree(void *context, struct error *err)
{
	const struct removal *removal = context;
	int r = tree_remove(removal->dir_fd, removal->name);

	return r < 0 ? error_sys(err, r, "cannot remove %s from the templates", removal->name) : 0;
}

int template_store_remove_tree(const struct template_store *store, int dir_fd, const char *name,
                               struct error *err)
{
	struct removal removal = { dir_fd, name };

	if (store->ids.kind != IDS_SUBORDINATE)
		return remove_tree(&removal, err);
	if (unlinkat(dir_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
		return 0;
	return template_store_run_inside(store, remove_tree, &removal, err);
}
