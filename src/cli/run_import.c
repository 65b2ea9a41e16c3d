#include "cli/run_import.h"

#include "base/alloc.h"
#include "base/path.h"
#include "base/program.h"
#include "layers/store.h"

static int look_for(struct policy *policy, struct error *err)
{
	AUTO_TEMPLATE_STORE struct template_store store = { 0 };
	AUTO_TEMPLATE struct template_handle handle = { 0 };
	AUTO_FREE char *name = NULL;
	int r = template_name_parse(policy->template, &name, err);

	if (r < 0) {
		error_prefix(err, "--template");
		return r;
	}
	r = template_store_open(&store, policy->context->state, false, err);
	if (r < 0 || (r = template_open(&store, name, &handle, err)) < 0)
		return r;
	if (policy->isolation_named && policy->level < handle.record.level)
		return error_set(err, -EPERM,
		                 "the template %s is for the level '%s' or a stronger one; leave "
		                 "--isolation out",
		                 name, level_name(handle.record.level));
	policy->level = MAX(policy->level, (enum level)handle.record.level);
	return 0;
}

int run_import_if_missing(struct policy *policy, struct error *err)
{
	/* Another level will refuse it, so nothing is fetched for one. */
	int r = policy->template && policy->level != LEVEL_LANDLOCK ? look_for(policy, err) : 0;
	AUTO_FREE char *libexec = NULL;

	if (r != -ENOENT || (r = program_find_libexec(&libexec, err)) < 0)
		return r;

	AUTO_FREE char *importer = path_resolve(libexec, "hutch-importer");
	AUTO_FREE char *state = xformat("--state=%s", policy->context->state);
	/* Said outright, or a file of that name in the project would be taken for the image. */
	AUTO_FREE char *source = xformat("docker://%s", policy->template);
	r = program_run((char *[]){ importer, state, "--", policy->template, source, NULL }, false);
	if (r < 0)
		return error_sys(err, r, "cannot start %s", importer);
	if (r > 0)
		return error_set(err, -ENOENT,
		                 "--template %s is not stored, and could not be imported; `hutch "
		                 "template ls` lists those that are",
		                 policy->template);
	return 0;
}
