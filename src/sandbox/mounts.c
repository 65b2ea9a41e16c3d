/* The volumes that a sandbox mounts. It holds them for its whole life, paused or not. */
#include "base/alloc.h"
#include "base/path.h"
#include "sandbox/internal.h"

#define MOUNTS_MAX 16
#define MOUNT_PATH_MAX 1024

static int check_path(const char *path, json_t *earlier, struct error *err)
{
	json_t *mount;
	size_t i;

	if (strlen(path) > MOUNT_PATH_MAX || path_within(path, "/sys") || path_within(path, "/dev"))
		return error_set(
			err, -EINVAL,
			"a volume's path has at most %d bytes, and is outside /dev and /sys",
			MOUNT_PATH_MAX);
	json_array_foreach(earlier, i, mount) {
		const char *other = json_get_string(mount, "path");

		if (path_within(path, other) || path_within(other, path))
			return error_set(
				err, -EINVAL,
				"the volumes at %.200s and %.200s overlap; keep them apart", other,
				path);
	}
	return policy_check_guest_path(path, err);
}

static int resolve(struct fleet *fleet, json_t *asked, json_t *all, struct error *err)
{
	const char *name, *given;
	struct volume *volume;

	if (json_unpack(asked, "{s:s, s:s}", "name", &name, "path", &given) < 0 ||
	    given[0] != '/' || span_has(json_span(json_object_get(asked, "name")), '\0') ||
	    span_has(json_span(json_object_get(asked, "path")), '\0'))
		return error_set(err, -EINVAL,
		                 "each mount needs a volume's `name`, and an absolute `path`");

	AUTO_FREE char *path = path_resolve("/", given);
	int r = check_path(path, all, err);
	if (r >= 0)
		r = volumes_resolve(fleet->volumes, name, &volume, err);
	/* To a client, "not found" would mean the template. */
	if (r < 0)
		return err->code = r == -ENOENT ? -EINVAL : r;
	json_array_append_new(all, json_pack("{s:s, s:s, s:s}", "id", volume_info(volume)->id,
	                                     "name", volume_info(volume)->name, "path", path));
	return 0;
}

int fleet_resolve_mounts(struct fleet *fleet, json_t *asked, json_t **out, struct error *err)
{
	int r = 0;

	if (json_array_size(asked) > 0 && fleet->cluster)
		return error_set(err, -ENOTSUP,
		                 "the level 'kubernetes' has no volumes; leave `volumeMounts` out");
	if (json_array_size(asked) > MOUNTS_MAX)
		return error_set(err, -EINVAL, "a sandbox can mount %d volumes", MOUNTS_MAX);
	*out = json_array_size(asked) > 0 ? json_array() : NULL;
	for (size_t i = 0; r == 0 && i < json_array_size(asked); i++)
		r = resolve(fleet, json_array_get(asked, i), *out, err);
	return r;
}

static void on_overgrown(struct volume_hold *hold)
{
	struct sandbox *sandbox = CONTAINER_OF(hold, struct sandbox_mount, hold)->sandbox;

	if (sandbox->state != SANDBOX_RUNNING && sandbox->awaited != AWAIT_STARTUP)
		return;
	sandbox_note(sandbox, "its commands were ended, as the volume %s grew past the disk limit",
	             volume_info(hold->volume)->name);
	sandbox->fleet->isolation->ops->blame_for_disk(sandbox->machine);
}

void sandbox_hold_volumes(struct sandbox *sandbox)
{
	json_t *mount;
	size_t i;

	sandbox->mounts =
		xalloc((json_array_size(sandbox->info.mounts) + 1) * sizeof(*sandbox->mounts));
	json_array_foreach(sandbox->info.mounts, i, mount) {
		struct volume *volume =
			volumes_find(sandbox->fleet->volumes, json_get_string(mount, "id"));

		sandbox->mounts[i] =
			(struct sandbox_mount){ { .overgrown = on_overgrown }, sandbox };
		if (volume)
			volume_hold(volume, &sandbox->mounts[i].hold);
	}
}

void sandbox_release_volumes(struct sandbox *sandbox)
{
	for (size_t i = 0; sandbox->mounts && i < json_array_size(sandbox->info.mounts); i++)
		volume_release(&sandbox->mounts[i].hold);
	free(TAKE_PTR(sandbox->mounts));
}

void sandbox_list_mounts(const struct sandbox *sandbox, const char *key, struct strv *out)
{
	for (size_t i = 0; i < json_array_size(sandbox->info.mounts); i++)
		strv_add(out, json_get_string(json_array_get(sandbox->info.mounts, i), key));
}
