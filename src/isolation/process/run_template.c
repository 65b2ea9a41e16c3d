#include "isolation/process/run_template.h"

#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "confine/overlay.h"
#include "layers/host.h"

#define STAGE "/stage"

/* Before Linux 6.6 it has no user xattrs, without which an image's folder cannot be replaced. */
static bool tmpfs_holds_layers(void)
{
	AUTO_CLOSE int fd = memory_file_new(SPAN(""));

	return fsetxattr(fd, "user.hutch", "", 0, 0) == 0;
}

int run_template_open(struct run_template *template, const struct policy *policy, struct ids *ids,
                      struct error *err)
{
	struct template_store *store = &template->store;
	int r = template_store_open(store, policy->context->state, false, err);

	*ids = store->ids;
	template->gauge.store = store;
	if (r == 0)
		r = template_open(store, policy->template, &template->handle, err);
	return r < 0 || tmpfs_holds_layers() ? r : layer_draft_new(store, &template->on_disk, err);
}

/*
 * NULL for a file in the home folder, which is a first version for the guest to change. The image
 * chooses its home, so an absolute path counts as being there only if it is in the caller's too.
 */
static char *fixed_path(const struct run_template *template, const struct policy *policy,
                        const struct policy_file *file)
{
	const char *home = template->furnished.user.account.home;
	AUTO_FREE char *path = path_resolve(home, file->path);
	bool is_meant_for_home = file->path[0] != '/' || (strcmp(policy->context->home, "/") != 0 &&
	                                                  path_within(path, policy->context->home));

	return is_meant_for_home && path_within(path, home) ? NULL : TAKE_PTR(path);
}

int run_template_furnish(struct run_template *template, const struct policy *policy,
                         const struct ids *ids, const struct egress *egress, struct account *guest,
                         struct error *err)
{
	struct furnished *furnished = &template->furnished;
	int r = furnished_init(furnished, FOR_RUNNING, &template->handle, ids, policy, egress, err);

	for (size_t i = 0; r == 0 && i < policy->file_count; i++) {
		AUTO_FREE char *path = fixed_path(template, policy, &policy->files[i]);

		if (path && policy->kept_home && path_within(path, furnished->user.account.home))
			r = error_set(err, -EINVAL,
			              "the template's home folder, %s, would hide the policy's %s "
			              "once it "
			              "is kept; use another template, or no --name",
			              furnished->user.account.home, path);
		else if (path)
			image_put_file(&furnished->image, path, policy->files[i].text);
	}
	*guest = furnished->user.account;
	return r;
}

void run_template_done(struct run_template *template)
{
	furnished_done(&template->furnished);
	template_done(&template->handle);
	layer_draft_done(&template->on_disk);
	template_store_done(&template->store);
}

int run_template_add(const struct run_template *template, const struct policy *policy,
                     struct view *view, struct error *err)
{
	const char *on_disk = template->on_disk.path;

	image_add_stage(&template->furnished.image, view, STAGE);
	if (on_disk && view_add_bind(view, STAGE "/" STACK_LAYER, on_disk, VIEW_WRITABLE, err) < 0)
		return err->code;
	view_add(view, VIEW_ROOT, GUEST_STAND_INS, STAGE);
	/* What is in there is counted as memory. */
	if (on_disk)
		view_add(view, VIEW_TMPFS, "/dev/shm", NULL)->bytes = policy->limits.of[LIMIT_DISK];
	for (size_t i = 0; i < policy->file_count; i++) {
		AUTO_FREE char *path = fixed_path(template, policy, &policy->files[i]);

		if (path)
			view_add(view, VIEW_COVER, path, path);
	}
	return common_devices_add(view, err);
}

void run_template_amend_plan(const struct run_template *template, const struct ids *ids,
                             struct plan *plan)
{
	static char *const argv[] = { IMAGE_AGENT, "channel", NULL };
	const struct image_user *user = &template->furnished.user;
	uid_t uid = user->account.uid;
	gid_t gid = user->account.gid;
	bool under_root = ids->kind == IDS_RESERVED;

	plan->argv = argv;
	plan->map = id_map_as_user(ids, uid, gid);
	plan->guest_uid = uid;
	plan->guest_gid = gid;
	/* One who has changed places could not otherwise write to what the image gives it. */
	plan->creds = uid == 0 || furnished_swaps_ids(&template->furnished, ids)
	                      ? creds_sole_owner(uid, gid, under_root)
	                      : creds_powerless(uid, gid, under_root);
	memcpy(plan->creds.groups, user->groups, sizeof(user->groups));
	plan->creds.group_count = user->group_count;
}
