#include "isolation/process/shown.h"

#include "base/alloc.h"
#include "base/path.h"

int shown_add(struct view *view, const struct policy *policy, const struct policy_mount *mount,
              const char *dest, struct error *err)
{
	AUTO_FREE char *source = realpath(mount->source, NULL);
	AUTO_FREE char *state = realpath(policy->context->state, NULL);

	if (!source)
		return error_errno(err, "cannot show %s", mount->source);
	/* What is mounted beneath a folder comes with it. */
	if (path_within("/proc", source) ||
	    (mount->writable && (path_within("/sys", source) || path_within(source, "/sys"))))
		return error_set(
			err, -EPERM,
			"cannot show %s: it would give the sandbox control of the host; name "
			"a folder without the host's /proc and /sys",
			mount->source);

	int r = view_add_bind(view, dest, mount->source,
	                      VIEW_CALLERS | (mount->writable ? VIEW_WRITABLE : 0), err);
	/* It holds the API key, and other sandboxes' files and sockets. */
	if (r == 0 && state && path_within(state, source)) {
		AUTO_FREE char *covered = xformat("%s%s", dest, state + strlen(source));

		view_add(view, VIEW_TMPFS, covered, NULL)->bytes = 4 * KIB;
	}
	return r;
}
