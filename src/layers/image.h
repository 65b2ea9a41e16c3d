/*
 * A stored template as a root: its layers, and on top of them a small one of *fixtures*, which is
 * all that hutch adds. A folder there hides any link of that name below, so a mount point among
 * the fixtures cannot be redirected. And what is there is not in a sandbox's writable layer.
 */
#pragma once

#include "confine/ids.h"
#include "confine/view.h"
#include "layers/lookup.h"

struct image {
	const struct strv *layers; /* their trees, the lowest first */
	/* Whose the layers' files are. If NULL, every fixture belongs to whoever creates it. */
	const struct ids *ids;
	struct view fixtures;  /* at their paths in the sandbox */
	struct strv own_paths; /* those that mean nothing to another sandbox */
};

/* Begins with /dev, /proc, /sys and the network's files. The arguments must outlive it. */
void image_init(struct image *image, const struct strv *layers, const struct ids *ids);
void image_done(struct image *image);

/* A folder of hutch's own at the top, whatever the image has there. */
void image_reserve(struct image *image, const char *path, mode_t mode);
/* Stands in for any file of that name. The result is short-lived. */
struct view_entry *image_put_file(struct image *image, const char *path, const char *text);
/* An empty folder or file, as `mode` says, unless the image has something there. */
void image_supply(struct image *image, const char *path, mode_t mode, uid_t uid, gid_t gid);
/* Supplies one, and lets every user pass through the folders above it. */
void image_add_mount_point(struct image *image, const char *path, bool is_folder);

/* Adds the layers and the fixtures, for a VIEW_STACK or VIEW_ROOT of the folder `stage`. */
void image_add_stage(const struct image *image, struct view *view, const char *stage);
