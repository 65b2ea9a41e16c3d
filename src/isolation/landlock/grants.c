/*
 * Landlock can only add rights, and a right on a folder holds for all beneath it. So a path that is
 * to be kept out, a hole, is left by granting its neighbours one by one. That cannot work in a
 * writable folder, where new names must be usable too.
 */
#include "isolation/landlock/grants.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "confine/landlock.h"
#include "isolation/process/shown.h"
#include "layers/host.h"
#include "layers/toolchains.h"
#include "project/hide.h"
#include "project/shown.h"

struct builder {
	struct grants *grants;
	int abi;
	const struct policy *policy;
	const struct private_folder *folder;
	struct view view;
	struct strv hidden; /* by --hide */
	struct strv holes;  /* those, the toolchains' credentials and the state folder */
	struct error *err;
};

/* The `process` level has its own version of each. Here they are the host's. */
static const char *const stand_ins[] = {
	"/etc/passwd",        "/etc/group",       "/etc/hosts",
	"/etc/nsswitch.conf", "/etc/bash.bashrc", "/proc",
};

static const char *first_within(const struct strv *paths, const char *top)
{
	for (size_t i = 0; i < paths->count; i++)
		if (path_within(paths->items[i], top))
			return paths->items[i];
	return NULL;
}

static bool lies_within(const char *path, const struct strv *tops)
{
	for (size_t i = 0; i < tops->count; i++)
		if (path_within(path, tops->items[i]))
			return true;
	return false;
}

static int grant(const struct builder *builder, int fd, enum landlock_grant what)
{
	return landlock_ruleset_grant(builder->grants->ruleset_fd, builder->abi, fd, what);
}

static int grant_around_holes(const struct builder *builder, int fd, const char *path)
{
	if (strv_has(&builder->holes, path))
		return 0;
	if (!first_within(&builder->holes, path))
		return grant(builder, fd, GRANT_READ);

	AUTO_DIR DIR *dir = dir_open(fd, ".");
	int r = dir ? grant(builder, fd, GRANT_LIST) : last_errno();
	for (struct dirent *entry; r == 0 && (entry = dir_next(dir));) {
		/* A rule on a link is a rule on nothing: its target is what counts. */
		AUTO_CLOSE int entry_fd = fd_open(fd, entry->d_name, O_PATH | O_NOFOLLOW, 0);
		AUTO_FREE char *entry_path = path_resolve(path, entry->d_name);

		if (entry_fd >= 0)
			r = grant_around_holes(builder, entry_fd, entry_path);
	}
	return r;
}

static int refuse_hole(const struct builder *builder, const char *path)
{
	const char *hidden = first_within(&builder->hidden, path);

	if (hidden)
		return error_set(
			builder->err, -ENOTSUP,
			"the landlock level cannot hide %s, as %s is writable; move it away, "
			"or let the command see it with --show %s",
			hidden, path, hidden);
	return error_set(
		builder->err, -ENOTSUP,
		"the landlock level cannot keep %s out of sight, as %s is writable; move it "
		"(HUTCH_HOME moves the state folder), or name narrower paths",
		first_within(&builder->holes, path), path);
}

/* Root with no capability has no more right to another user's files than anyone else. */
static int refuse_foreign(const struct builder *builder, const struct stat *st, const char *path)
{
	bool is_open =
		st->st_mode & S_IWOTH ||
		(st->st_mode & S_IWGRP && (st->st_gid == getegid() || group_member(st->st_gid)));

	if (geteuid() != 0 || st->st_uid == 0 || is_open)
		return 0;
	return error_set(
		builder->err, -EACCES,
		"at the landlock level root has no privilege, so it could not write to %s; "
		"run hutch as its owner, user %u",
		path, st->st_uid);
}

static int grant_entry(const struct builder *builder, const struct view_entry *entry)
{
	AUTO_FREE char *path = path_make_real(entry->source);
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW, 0);
	struct stat st;
	int r;

	if (fd < 0 || fstat(fd, &st) < 0 || st.st_dev != entry->device || st.st_ino != entry->inode)
		return error_set(builder->err, -ESTALE, "cannot show %s: it has just been replaced",
		                 entry->source);
	if (lies_within(path, &builder->hidden))
		return 0;
	if (S_ISSOCK(st.st_mode))
		strv_add(&builder->grants->sockets, path);
	if (entry->flags & VIEW_WRITABLE) {
		if (first_within(&builder->holes, path))
			return refuse_hole(builder, path);
		if ((r = refuse_foreign(builder, &st, path)) < 0)
			return r;
		strv_add(&builder->grants->writable, path);
	}
	r = entry->flags & (VIEW_WRITABLE | VIEW_DEVICE) ? grant(builder, fd, GRANT_WRITE)
	                                                 : grant_around_holes(builder, fd, path);
	return r < 0 ? error_sys(builder->err, r, "cannot show %s", entry->source) : 0;
}

static int add(struct builder *builder, const char *path, unsigned flags)
{
	return view_add_bind(&builder->view, path, path, flags, builder->err);
}

static int add_system(struct builder *builder)
{
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, builder->err);

	if (r < 0 ||
	    (r = host_template_add(&builder->view, &(struct account){ 0 }, builder->err)) < 0)
		return r;

	AUTO_FREE char *programs = path_resolve(libexec, "guest");
	r = add(builder, programs, 0);
	for (size_t i = 0; r == 0 && i < ARRAY_LEN(stand_ins); i++)
		r = access(stand_ins[i], F_OK) == 0 ? add(builder, stand_ins[i], 0) : 0;
	return r == 0 && access("/dev/ptmx", F_OK) == 0 ? add(builder, "/dev/ptmx", VIEW_DEVICE)
	                                                : r;
}

static int add_toolchains(struct builder *builder, struct strv *env)
{
	const struct policy *policy = builder->policy;
	struct toolchains found;
	int r = 0;

	toolchains_find(&found, policy->context->env, policy->context->home);
	for (size_t i = 0; r == 0 && i < found.shown.count; i++) {
		if (!policy_mount_at(policy, found.shown.items[i]))
			r = add(builder, found.shown.items[i], 0);
		private_folder_link(builder->folder, policy, found.shown.items[i]);
	}
	for (size_t i = 0; i < found.masked.count; i++)
		if (!policy_mount_at(policy, found.masked.items[i]))
			strv_push(&builder->holes, path_make_real(found.masked.items[i]));
	env_merge(env, &found.env);
	toolchains_done(&found);
	return r;
}

static int add_policy(struct builder *builder)
{
	const struct policy *policy = builder->policy;
	int r = hide_find(policy, &builder->hidden, builder->err);

	/* Even if it is not there yet: a guest could make it, or see it once it is made. */
	strv_push(&builder->holes, path_make_real(policy->context->state));
	for (size_t i = 0; i < builder->hidden.count; i++)
		strv_add(&builder->holes, builder->hidden.items[i]);
	for (size_t i = 0; r == 0 && i < policy->mount_count; i++) {
		r = shown_add(&builder->view, policy, &policy->mounts[i], policy->mounts[i].dest,
		              builder->err);
		private_folder_link(builder->folder, policy, policy->mounts[i].dest);
	}
	return r;
}

/* A rule can name only a terminal that exists. With none, a run without one still works. */
static int add_terminal(struct builder *builder)
{
	AUTO_CLOSE int master_fd = fd_open(AT_FDCWD, "/dev/ptmx", O_RDWR | O_NOCTTY, 0);
	AUTO_CLOSE int peer_fd = ioctl(master_fd, TIOCGPTPEER, O_PATH | O_CLOEXEC);

	if (peer_fd >= 0 && grant(builder, peer_fd, GRANT_WRITE) == 0)
		builder->grants->terminal_fd = TAKE_FD(master_fd);
	else
		builder->grants->terminal_fd = fd_open(AT_FDCWD, "/dev/null", O_RDWR, 0);
	return MIN(builder->grants->terminal_fd, 0);
}

static int build(struct builder *builder, struct strv *env)
{
	const struct private_folder *folder = builder->folder;
	int r = builder->grants->ruleset_fd = landlock_ruleset_new(builder->abi);

	if (r < 0 || (r = add_terminal(builder)) < 0)
		return error_sys(builder->err, r, "cannot create a Landlock ruleset");
	if ((r = add_system(builder)) < 0 || (r = add_toolchains(builder, env)) < 0 ||
	    (r = add_policy(builder)) < 0 || (r = add(builder, folder->etc, 0)) < 0 ||
	    (r = add(builder, folder->tmp, VIEW_WRITABLE)) < 0 ||
	    (r = add(builder, folder->home, VIEW_WRITABLE)) < 0)
		return r;
	for (size_t i = 0; r == 0 && i < builder->view.count; i++)
		if (builder->view.entries[i].kind == VIEW_BIND)
			r = grant_entry(builder, &builder->view.entries[i]);
	return r;
}

int grants_build(struct grants *grants, int abi, const struct policy *policy,
                 const struct private_folder *folder, struct strv *env, struct error *err)
{
	struct builder builder = { grants, abi, policy, folder, .err = err };

	*grants = (struct grants){ .ruleset_fd = -1, .terminal_fd = -1 };
	int r = build(&builder, env);
	view_done(&builder.view);
	strv_done(&builder.hidden);
	strv_done(&builder.holes);
	return r;
}

void grants_done(struct grants *grants)
{
	fd_close(&grants->ruleset_fd);
	fd_close(&grants->terminal_fd);
	strv_done(&grants->writable);
	strv_done(&grants->sockets);
}
