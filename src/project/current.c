#include "project/current.h"

static int add_layered(struct policy *policy, const char *path, struct error *err)
{
	int r = policy_add_mount(policy, path, path, false, err);

	if (r == 0)
		policy->mounts[policy_mount_at(policy, path) - policy->mounts].layered = true;
	return r;
}

int current_folder_show(struct policy *policy, struct error *err)
{
	const char *cwd = policy->context->cwd;

	if (policy->changes != CHANGES_AS_MOUNTED)
		return add_layered(policy, cwd, err);
	return policy_mount_at(policy, cwd) ? 0 : policy_add_mount(policy, cwd, cwd, false, err);
}
