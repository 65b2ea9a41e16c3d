#include "cli/sources.h"

#include <sys/stat.h>

#include "cli/git_user.h"
#include "cli/profiles.h"
#include "cli/project_policy.h"
#include "cli/run_setting.h"

enum source {
	SOURCE_PROFILE,
	SOURCE_FILE,
	SOURCE_FLAG,
};

static enum source source_of(const struct setting *setting)
{
	if (!setting->field)
		return SOURCE_FILE;
	return strcmp(setting->field->name, "profile") == 0 ? SOURCE_PROFILE : SOURCE_FLAG;
}

static int apply(struct policy *policy, const struct settings *settings, enum source source,
                 struct error *err)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < settings->count; i++) {
		const struct setting *setting = &settings->items[i];

		if (source_of(setting) != source)
			continue;
		if (!setting->field)
			r = policy_file_apply(policy, setting->value, err);
		else if ((r = policy_set(policy, setting->field, setting->value, err)) < 0)
			error_prefix(err, "--%s", setting->field->name);
	}
	return r;
}

/* To give the project's file to --policy is to vouch for it. */
static bool wants_project_file(const struct policy *policy, const struct settings *settings)
{
	struct stat own, named;

	if (policy->context->user != POLICY_FOR_RUN || settings->ignores_project)
		return false;
	for (size_t i = 0; i < settings->count; i++)
		if (!settings->items[i].field && stat(settings->items[i].value, &named) == 0 &&
		    stat(PROJECT_POLICY, &own) == 0 && own.st_dev == named.st_dev &&
		    own.st_ino == named.st_ino)
			return false;
	return true;
}

/* Whatever was said of this very folder wins, as does a mount that puts another in its place. */
static int make_project_writable(struct policy *policy, struct error *err)
{
	const char *cwd = policy->context->cwd;
	const struct policy_mount *mount = policy_mount_at(policy, cwd);

	if (!policy->writes_project || policy->changes != CHANGES_AS_MOUNTED ||
	    run_setting_objection_to(cwd, policy->context->home) ||
	    (mount && (mount->writable || strcmp(mount->dest, cwd) == 0 ||
	               strcmp(mount->source, mount->dest) != 0)))
		return 0;
	return policy_add_mount(policy, cwd, cwd, true, err);
}

int sources_apply(struct policy *policy, const struct settings *settings, struct error *err)
{
	AUTO_PROJECT_POLICY struct project_policy project = { 0 };
	int r = 0;

	if (wants_project_file(policy, settings) &&
	    (r = project_policy_read(&project, policy->context, err)) < 0)
		error_append(err, "; --" NO_PROJECT_POLICY " ignores the file");
	if (r < 0 || (r = apply(policy, settings, SOURCE_PROFILE, err)) < 0 ||
	    (project.trusted && (r = policy_apply_document(policy, &project.document, err)) < 0) ||
	    (settings->config_policy &&
	     (r = policy_file_apply(policy, settings->config_policy, err)) < 0) ||
	    (settings->config && (r = policy_apply_document(policy, settings->config, err)) < 0) ||
	    (r = apply(policy, settings, SOURCE_FILE, err)) < 0 ||
	    (r = apply(policy, settings, SOURCE_FLAG, err)) < 0 ||
	    (r = make_project_writable(policy, err)) < 0 || (r = policy_finish(policy, err)) < 0)
		return r;
	if (project.exists && !project.trusted &&
	    (r = project_policy_narrow(&project, policy, err)) < 0)
		return r;
	if (policy->context->user == POLICY_FOR_RUN)
		git_user_configure(policy);
	return 0;
}
