/*
 * Each template that is in use has a keeper and a warm process of its own, in namespaces of their
 * own. So a template's code, which the warm process runs, cannot reach another's sandboxes.
 */
#include "base/alloc.h"
#include "isolation/process/keeper_view.h"
#include "isolation/process/kept.h"
#include "layers/host.h"
#include "state/keys.h"

#define IDLE_CHECK_MS 1000
#define IDLE_FOR_MS 300000

void kept_template_free(struct kept_template *template)
{
	if (!template)
		return;
	list_remove(&template->link);
	timer_stop(&template->idle_check);
	keeper_free(template->keeper);
	warm_done(&template->warm);
	furnished_done(&template->furnished);
	template_done(&template->handle);
	free(template);
}

static struct creds kernel_creds(const struct kept *kept, const struct image_user *user)
{
	const struct account *account = &user->account;

	if (kept->ids.kind == IDS_SINGLE)
		return keeper_sole_creds(account->uid, account->gid);

	struct creds creds = creds_multiuser(account->uid, account->gid, kept->allows_setid);
	memcpy(creds.groups, user->groups, sizeof(creds.groups));
	creds.group_count = user->group_count;
	return creds;
}

static int start_keeper(struct kept_template *template, const struct furnished *furnished,
                        struct error *err)
{
	struct kept *kept = template->kept;
	const struct keeper_spec spec = {
		.policy = kept->policy,
		.egress = kept->base.egress,
		.ids = &kept->ids,
		.cgroups = &kept->held,
		.layers_folder = kept->folder,
		.volumes_folder = kept->volumes_folder,
		.legacy = kept->legacy.folder_fd < 0 ? NULL : &kept->legacy,
		.furnished = furnished,
		.runsc = &kept_level(kept, LEVEL_GVISOR)->runner,
		.vmm = &kept_level(kept, LEVEL_MICROVM)->runner,
		.serial = kept->keepers_started++,
	};

	return keeper_new(&spec, &template->keeper, err);
}

int kept_template_open_host(struct kept *kept, struct error *err)
{
	static const struct image_user user = { { .uid = GUEST_ID, .gid = GUEST_ID },
		                                1,
		                                { GUEST_ID } };
	struct kept_template *template = kept->host = NEW(struct kept_template);
	struct warm *warm = &template->warm;

	template->kept = kept;
	template->is_warmed = true;
	template->kernel_creds = kernel_creds(kept, &user);
	int r = start_keeper(template, NULL, err);
	if (r < 0 || kept->base.python_argv.count == 0 || level_has_own_kernel(kept->policy->level))
		return r;
	warm->cpus = UNLIMITED;
	env_set(&warm->env, "PATH", GUEST_PATH);
	env_set(&warm->env, "HOME", GUEST_HOME);
	env_set(&warm->env, "LANG", "C.UTF-8");
	strv_add(&warm->modules, "numpy");
	strv_add(&warm->modules, "pandas");
	return warm_init(warm, template->keeper, &kept->base.python_argv, err);
}

int kept_template_warm(struct kept_template *template, struct error *err)
{
	const struct furnished *furnished = &template->furnished;
	const struct strv *modules = &template->handle.record.warm_modules;
	struct warm *warm = &template->warm;

	if (TAKE(template->is_warmed, true) || furnished->purpose != FOR_SERVING ||
	    furnished->defaults.python_argv.items[0][0] != '/')
		return 0;
	/*
	 * An image's Python is trusted to drop its capabilities as it joins a sandbox. So the
	 * template must ask, and there must be no path of the host on which it could use them.
	 */
	if (modules->count == 0 || !template->kept->allows_setid)
		return 0;
	/* It runs the image's code, so it gets no more than a sandbox, or than its one thread
	 * needs. */
	warm->cpus = MAX(template->kept->policy->limits.of[LIMIT_CPUS], 1000);
	env_set(&warm->env, "HOME", furnished->user.account.home);
	env_merge(&warm->env, &furnished->defaults.env);
	for (size_t i = 0; i < modules->count; i++)
		strv_add(&warm->modules, modules->items[i]);
	return warm_init(warm, template->keeper, &furnished->defaults.python_argv, err);
}

static bool is_still_named(const struct kept_template *template)
{
	const struct policy *policy = template->kept->policy;
	const struct template_handle *handle = &template->handle;
	AUTO_TEMPLATE_STORE struct template_store store = { 0 };
	AUTO_TEMPLATE struct template_handle now = { 0 };
	struct error err;

	if (template_store_open(&store, policy->context->state, false, &err) < 0)
		return false;
	store.owner =
		policy->tenant && strcmp(policy->tenant, OPERATOR) != 0 ? policy->tenant : NULL;
	return template_open(&store, handle->name, &now, &err) == 0 &&
	       strcmp(now.record.id, handle->record.id) == 0;
}

static void on_idle_check(struct timer *timer)
{
	struct kept_template *template = CONTAINER_OF(timer, struct kept_template, idle_check);

	if (keeper_is_busy(template->keeper) ||
	    (clock_monotonic_ms() - template->idle_since_ms < IDLE_FOR_MS &&
	     is_still_named(template)))
		timer_start(timer, IDLE_CHECK_MS, on_idle_check);
	else
		kept_template_free(template);
}

struct keeper *kept_template_janitor(const struct kept_template *template)
{
	return (template->kept->host ?: template)->keeper;
}

void kept_template_hold(struct kept_template *template)
{
	template->machine_count++;
	timer_stop(&template->idle_check);
}

void kept_template_release(struct kept_template *template)
{
	/* A build's has no name to look after, and ends with its step. */
	if (--template->machine_count > 0 || !template->handle.name || template->is_left)
		return;
	template->idle_since_ms = clock_monotonic_ms();
	timer_start(&template->idle_check, IDLE_CHECK_MS, on_idle_check);
}

/* A benchmark may go through thousands of templates, each for a moment. */
static void limit_idle_templates(struct kept *kept)
{
	struct kept_template *oldest = NULL;
	size_t idle = 0;

	LIST_EACH(link, &kept->templates) {
		struct kept_template *template = CONTAINER_OF(link, struct kept_template, link);

		if (template->machine_count > 0 || keeper_is_busy(template->keeper))
			continue;
		idle++;
		if (!oldest || template->idle_since_ms < oldest->idle_since_ms)
			oldest = template;
	}
	if (idle >= IDLE_TEMPLATES_MAX)
		kept_template_free(oldest);
}

int kept_template_open(struct kept *kept, struct template_handle *handle,
                       struct kept_template **out, struct error *err)
{
	LIST_EACH(link, &kept->templates) {
		*out = CONTAINER_OF(link, struct kept_template, link);
		if (strcmp((*out)->handle.record.id, handle->record.id) == 0)
			return 0;
	}
	limit_idle_templates(kept);

	struct kept_template *template = NEW(struct kept_template);
	struct furnished *furnished = &template->furnished;
	template->kept = kept;
	template->handle = TAKE(*handle, (struct template_handle){ 0 });
	int r = furnished_init(furnished, kept->purpose, &template->handle, &kept->ids,
	                       kept->policy, kept->base.egress, err);
	if (r == 0)
		r = start_keeper(template, furnished, err);
	if (r < 0) {
		kept_template_free(template);
		return r;
	}
	egress_add_env(kept->base.egress, true, &furnished->defaults.env);
	template->kernel_creds = kernel_creds(kept, &furnished->user);
	list_append(&kept->templates, &template->link);
	*out = template;
	return 0;
}
