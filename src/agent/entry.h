/* Describing a file to the host, and the metadata that a client keeps on it. */
#pragma once

#include <sys/stat.h>

#include "base/buf.h"
#include "base/strv.h"

/* Remembers the last owner's names, for a run of entries. A zeroed one is ready. */
struct describer {
	bool bare; /* see FILE_BARE */
	struct known_name {
		unsigned id;
		char text[64];
	} owner, group;
};

/* The part of an entry that needs nothing but a stat. `path` is what the client calls the file. */
void entry_add_stat(struct buf *out, const char *path, const struct stat *st);
/* The whole entry of `name` in `dir_fd`. Adds nothing on failure. */
int entry_add(struct buf *out, struct describer *describer, int dir_fd, const char *name,
              const char *path, struct stat *st);
/* The same, having looked for it. */
int entry_add_path(struct buf *out, struct describer *describer, const char *path);

/* Replaces all of an open file's metadata with a list of KEY:VALUE. */
int metadata_replace(int fd, const struct strv *metadata);
