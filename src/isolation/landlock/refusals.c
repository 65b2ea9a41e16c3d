#include "isolation/landlock/refusals.h"

#include "base/alloc.h"
#include "base/path.h"
#include "project/git_layout.h"
#include "project/git_settings.h"
#include "project/shown.h"

#define CANNOT "the landlock level cannot have "

static int refuse_flags(const struct policy *policy, struct error *err)
{
	const struct {
		bool asked;
		const char *flag, *why;
	} flags[] = {
		{ policy->template != NULL, "--template",
		  "another root needs mounts; use --isolation process" },
		{ policy->changes == CHANGES_DROPPED, "--scratch",
		  "an overlay needs mounts; work on a copy, with --rw" },
		{ policy->changes == CHANGES_REVIEWED, "--review",
		  "an overlay needs mounts; work on a copy, with --rw" },
		{ policy->setup.command != NULL, "--setup",
		  "its phase needs mounts; make it a run of its own, with the same --name" },
		{ policy->published_count > 0, "--publish",
		  "a port that the command opens is on the host's loopback already; drop the "
		  "flag" },
		{ policy->gpu, "--gpu", "it refuses devices' ioctls; use --isolation process" },
		{ policy->devices.count > 0, "--device",
		  "it refuses devices' ioctls; use --isolation process" },
	};

	ARRAY_EACH(flag, flags) {
		if (flag->asked)
			return error_set(err, -ENOTSUP, CANNOT "%s: %s", flag->flag, flag->why);
	}
	return 0;
}

static int refuse_mount(const struct policy *policy, const struct policy_mount *mount,
                        struct error *err)
{
	if (strcmp(mount->source, mount->dest) != 0)
		return error_set(err, -ENOTSUP,
		                 CANNOT "--%s %s:%s: another place needs a mount; drop the :%s",
		                 mount->writable ? "rw" : "ro", mount->source, mount->dest,
		                 mount->dest);
	for (size_t i = 0; !mount->writable && i < policy->mount_count; i++) {
		const struct policy_mount *outer = &policy->mounts[i];

		if (outer->writable && path_within(mount_source(mount), mount_source(outer)))
			return error_set(err, -ENOTSUP,
			                 CANNOT
			                 "%s read-only within %s, which is writable; give --rw "
			                 "to the folders beside it instead",
			                 mount->source, outer->source);
	}
	return 0;
}

static int refuse_output(const struct policy *policy, const char *path, struct error *err)
{
	const struct policy_mount *mount = policy_mount_at(policy, path);

	if (mount ? mount->writable : path_within(path, policy->context->home))
		return 0;
	return error_set(err, -ENOTSUP,
	                 CANNOT
	                 "--out %s: the command cannot write there; name a path in its home, as "
	                 "in --out '~/out:DIR', or in a --rw folder",
	                 path);
}

/* The `process` level shows a copy without them. To hide the whole file would stop git. */
static int refuse_git_credentials(const struct policy *policy, const char *git_dir,
                                  const char *name, struct error *err)
{
	AUTO_FREE char *path = path_resolve(git_dir, name);
	const struct policy_mount *mount = policy_mount_at(policy, path);
	AUTO_GIT_CONFIG struct git_config config = { 0 };
	AUTO_BUF struct buf text = { 0 }, public = { 0 };

	if (!shown_anywhere(policy, path, false) ||
	    (mount && !mount->narrows && strcmp(mount->dest, path) == 0))
		return 0;
	git_read_config(git_dir, name, &text, &config);
	if (!git_settings_add_public(&public, &config))
		return 0;
	return error_set(err, -ENOTSUP,
	                 "the landlock level cannot hide the credentials in %s; take them out, or "
	                 "let the command see them with --%s %s",
	                 path, shown_anywhere(policy, path, true) ? "rw" : "ro", path);
}

static int refuse_repositories(const struct policy *policy, struct error *err)
{
	CLEANUP(git_repositories_done) struct git_repositories all = { 0 };
	int r = 0;

	git_find_all(policy->context->cwd, &all);
	for (size_t i = 0; i < policy->mount_count; i++)
		git_find_all(mount_source(&policy->mounts[i]), &all);
	for (size_t i = 0; r == 0 && i < all.count; i++) {
		r = refuse_git_credentials(policy, all.items[i].common, "config", err);
		if (r == 0)
			r = refuse_git_credentials(policy, all.items[i].git_dir, "config.worktree",
			                           err);
	}
	return r;
}

int landlock_refuse(const struct policy *policy, struct error *err)
{
	int r = refuse_flags(policy, err);

	for (size_t i = 0; r == 0 && i < policy->mount_count; i++)
		r = refuse_mount(policy, &policy->mounts[i], err);
	for (size_t i = 0; r == 0 && i < policy->output_count; i++)
		r = refuse_output(policy, policy->outputs[i].path, err);
	for (size_t i = 0; r == 0 && i < policy->secrets.count; i++)
		if (policy->secrets.items[i].host_count == 0)
			r = error_set(err, -ENOTSUP,
			              CANNOT
			              "the database secret %s: its clients use no proxy; use "
			              "--isolation process",
			              policy->secrets.items[i].name);
	return r < 0 ? r : refuse_repositories(policy, err);
}
