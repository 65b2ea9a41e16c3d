/* Looks up paths in a stack of layers, as overlayfs would, without mounting it. */
#pragma once

#include <sys/stat.h>

#include "layers/store.h"

/* A folder of the merged tree: its parts in each layer, the uppermost first. */
struct lower_folder {
	int fds[TEMPLATE_LAYERS_MAX];
	size_t count;
};

void lower_folder_done(struct lower_folder *folder);
#define AUTO_LOWER_FOLDER CLEANUP(lower_folder_done)

/* The part that shows `name`, borrowed from the folder, or -ENOENT. */
int lower_find(const struct lower_folder *folder, const char *name, struct stat *st);
/* `path` is clean and absolute. If it is not a folder, the result has no parts. */
void lower_enter(const struct lower_folder *root, const char *path, bool follow_links,
                 struct lower_folder *out);
