/*
 * Looks at a list of layers as an overlay would show them, without mounting one. Their links are
 * resolved among the layers, so none can lead to a file of the host.
 */
#pragma once

#include <sys/stat.h>

#include "base/buf.h"
#include "base/strv.h"

struct found {
	char *path;   /* in the sandbox, without links, as far as it exists */
	size_t layer; /* the one that has it */
	struct stat st;
};

void found_done(struct found *found);
#define AUTO_FOUND CLEANUP(found_done)

/*
 * `layers` has the lowest first. With -ENOENT, `path` is still where the file would be created.
 * Under subordinate ids, a folder that is closed to others gives -EACCES.
 */
int layers_find(const struct strv *layers, const char *path, struct found *out);
/* Whether it is there, and of this type (S_IFDIR, S_IFREG). */
bool layers_have(const struct strv *layers, const char *path, mode_t type);
/* Appends a regular file of at most `most` bytes. */
int layers_read(const struct strv *layers, const char *path, struct buf *out, size_t most);
