/* Reads git's index, which a guest may have written, an entry at a time and in little memory. */
#pragma once

#include <time.h>

#include "base/buf.h"

#define GIT_MODE_LINKED_REPOSITORY 0160000

struct git_entry {
	const char *path; /* until the next call. In a split index it may be empty */
	uint32_t mode, size;
	unsigned stage; /* not 0 while it has a conflict */
	struct timespec modified;
};

struct git_index {
	int fd;
	uint32_t version, left;
	size_t hash_size;
	struct buf input, path;
	struct span rest; /* of the input */
};

/* Takes over `fd`. Afterwards, even on failure, git_index_done() is due. */
int git_index_init(struct git_index *index, int fd, size_t hash_size);
/* 1 for an entry, 0 at the end, or a negative errno. They come sorted by path. */
int git_index_next(struct git_index *index, struct git_entry *out);
/* If so, git may read it in parts, from places that it names, and see entries that we do not. */
bool git_index_has_offsets(const struct git_index *index);
void git_index_done(struct git_index *index);
#define AUTO_GIT_INDEX CLEANUP(git_index_done)
