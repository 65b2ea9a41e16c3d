#include "project/shown.h"

#include "base/alloc.h"
#include "base/path.h"

void shown_places(const struct policy *policy, const char *path, bool writable, struct strv *out)
{
	for (size_t i = 0; i < policy->mount_count; i++) {
		const struct policy_mount *mount = &policy->mounts[i];
		const char *source = mount_source(mount);

		if (!path_within(path, source) || (writable && !mount->writable))
			continue;
		AUTO_FREE char *place = xformat("%s%s", mount->dest, path + strlen(source));
		if (policy_mount_at(policy, place) == mount)
			strv_push(out, TAKE_PTR(place));
	}
}

bool shown_anywhere(const struct policy *policy, const char *path, bool writable)
{
	AUTO_STRV struct strv places = { 0 };

	shown_places(policy, path, writable, &places);
	return places.count > 0;
}
