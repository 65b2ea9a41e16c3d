#include "isolation/process/shown.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "layers/unseen.h"

static int refuse_secret_files(const struct policy *policy, const char *source, struct error *err)
{
	int r = unseen_check(source, err);

	for (size_t i = 0; r == 0 && i < policy->secrets.count; i++) {
		const struct secret *secret = &policy->secrets.items[i];

		if (secret->source != SECRET_FROM_FILE)
			continue;
		AUTO_FREE char *path = policy_resolve_path(policy, span_of(secret->from));
		AUTO_FREE char *real = path_make_real(path);
		/* A mount over it would fall off as soon as the file was replaced by a fresh one.
		 */
		if (path_within(real, source))
			r = error_set(err, -EPERM,
			              "the sandbox would see %s, the file of the secret %s; move "
			              "it out of %s",
			              real, secret->name, source);
	}
	return r;
}

/* The current folder's changes go to the top of the policy's layer, and any other's beneath it. */
static int add_overlay(struct view *view, const struct policy *policy, const char *dest,
                       const char *source, const struct stat *st, struct error *err)
{
	AUTO_FREE char *stage = xformat(GUEST_STAND_INS "/stage-%zu", view->count);
	AUTO_FREE char *lower = path_resolve(stage, "lower"), *layer = path_resolve(stage, "layer");
	AUTO_FREE char *on_disk = NULL;

	view_add_folder(view, VIEW_FOLDER, stage, 0);
	int r = view_add_checked_bind(view, lower, source, st, VIEW_CALLERS, err);
	if (!policy->layer) {
		view_add_folder(view, VIEW_FOLDER, layer, 0700);
	} else if (r == 0) {
		on_disk = strcmp(dest, policy->context->cwd) == 0
		                  ? xstrdup(policy->layer)
		                  : xformat("%s/%zu", policy->layer, view->count);
		mkdir(on_disk, 0700);
		r = view_add_bind(view, layer, on_disk, VIEW_CALLERS | VIEW_WRITABLE, err);
	}
	view_add(view, VIEW_OVERLAY, dest, stage);
	return r;
}

int shown_add(struct view *view, const struct policy *policy, const struct policy_mount *mount,
              const char *dest, struct error *err)
{
	const char *source = mount->real_source ?: mount->source;
	AUTO_CLOSE int parent_fd = path_open_parent(source, NULL);
	AUTO_FREE char *state = path_make_real(policy->context->state);
	struct stat st;

	if (parent_fd < 0)
		return error_sys(err, parent_fd, "cannot show %s", mount->source);
	/* What is mounted beneath a folder comes with it. */
	if (path_within("/proc", source) ||
	    (mount->writable && (path_within("/sys", source) || path_within(source, "/sys"))))
		return error_set(
			err, -EPERM,
			"cannot show %s: it would give the sandbox control of the host; name "
			"a folder without the host's /proc and /sys",
			mount->source);

	if (fstatat(parent_fd, path_name(source), &st, AT_SYMLINK_NOFOLLOW) < 0)
		return error_errno(err, "cannot show %s", mount->source);

	int r = mount->layered ? add_overlay(view, policy, dest, source, &st, err)
	                       : view_add_checked_bind(
					 view, dest, source, &st,
					 VIEW_CALLERS | (mount->writable ? VIEW_WRITABLE : 0), err);
	/* It holds the API key, and other sandboxes' files and sockets. */
	bool holds_state = r == 0 && path_within(state, source);
	/* Or the guest could make it, with records of trust in it. */
	if (holds_state && mount->writable && (r = path_make_folders(state, 0700)) < 0)
		return error_sys(err, r, "cannot create the state folder %s", state);
	if (holds_state && access(state, F_OK) == 0) {
		AUTO_FREE char *covered = xformat("%s%s", dest, state + strlen(source));

		view_add(view, VIEW_TMPFS, covered, NULL)->bytes = 4 * KIB;
	}
	return r < 0 ? r : refuse_secret_files(policy, source, err);
}
