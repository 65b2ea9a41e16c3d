#include "project/current.h"

#include "base/log.h"
#include "project/git_layout.h"
#include "project/shown.h"

static int add_layered(struct policy *policy, const char *path, struct error *err)
{
	int r = policy_add_mount(policy, path, path, false, err);

	if (r == 0)
		policy->mounts[policy_mount_at(policy, path) - policy->mounts].layered = true;
	return r;
}

static int show_repository(struct policy *policy, const char *cwd, struct error *err)
{
	CLEANUP(git_repository_done) struct git_repository found = { 0 };

	if (!git_find(cwd, &found) || policy_mount_at(policy, found.common))
		return 0;
	if (!git_claims_work_tree(&found)) {
		log_line("%s is not shown, as nothing there says that it belongs to this folder; "
		         "run `git worktree repair`, or name it with --ro or --rw",
		         found.common);
		return 0;
	}
	/* Under --review it is read-only: commits would be lost without a word. */
	if (policy->changes == CHANGES_DROPPED)
		return add_layered(policy, found.common, err);
	return policy_add_mount(policy, found.common, found.common,
	                        shown_anywhere(policy, cwd, true), err);
}

int current_folder_show(struct policy *policy, struct error *err)
{
	const char *cwd = policy->context->cwd;
	int r = 0;

	if (policy->changes != CHANGES_AS_MOUNTED)
		r = add_layered(policy, cwd, err);
	else if (!policy_mount_at(policy, cwd))
		r = policy_add_mount(policy, cwd, cwd, false, err);
	return r < 0 ? r : show_repository(policy, cwd, err);
}
