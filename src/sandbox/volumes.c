#include "sandbox/volumes.h"

#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"

struct volumes {
	struct list all;
};

struct volume {
	struct list link, holds;
	struct volume_info info;
};

int volumes_open(const struct volumes_spec *spec, struct volumes **out, struct error *err)
{
	if ((mkdir(spec->folder, 0711) < 0 && errno != EEXIST) || chmod(spec->folder, 0711) < 0)
		return error_errno(err, "cannot create %s", spec->folder);
	*out = NEW(struct volumes);
	list_init(&(*out)->all);
	return 0;
}

void volumes_close(struct volumes *volumes)
{
	free(volumes);
}

int volumes_resolve(struct volumes *volumes, const char *name, struct volume **out,
                    struct error *err)
{
	LIST_EACH(link, &volumes->all) {
		*out = CONTAINER_OF(link, struct volume, link);
		if (strcmp((*out)->info.name, name) == 0)
			return 0;
	}
	return error_set(err, -ENOENT, "there is no volume named '%.200s'; create it first", name);
}

struct volume *volumes_find(struct volumes *volumes, const char *id)
{
	LIST_EACH(link, &volumes->all) {
		struct volume *volume = CONTAINER_OF(link, struct volume, link);

		if (strcmp(volume->info.id, id) == 0)
			return volume;
	}
	return NULL;
}

const struct volume_info *volume_info(const struct volume *volume)
{
	return &volume->info;
}

void volume_hold(struct volume *volume, struct volume_hold *hold)
{
	hold->volume = volume;
	list_append(&volume->holds, &hold->link);
}

void volume_release(struct volume_hold *hold)
{
	list_remove(&hold->link);
	hold->volume = NULL;
}
