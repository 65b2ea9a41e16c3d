/* Copies a tree that a guest shaped. */
#pragma once

#include "base/macros.h"

/*
 * Copies `name` from one folder into another, with its owners, modes, times, extended attributes,
 * hard links, holes and special files. Blocks are shared where the file system can. No link is
 * followed, even if the tree changes meanwhile.
 *
 * -EFBIG if it takes more than `most_bytes`, -ENOSPC if it would leave the disk nearly full,
 * -ELOOP if it is too deep, and -EBUSY if it holds another file system. What was copied before a
 * failure stays.
 */
int tree_copy(int from_fd, const char *name, int to_fd, uint64_t most_bytes);
/* The same for one who is not root: all becomes its own, and what it may not read is left out. */
int tree_copy_as_own(int from_fd, const char *name, int to_fd);
/* Only the bytes and holes of one open file, counted off `*left_bytes`. -ESTALE if not regular. */
int tree_copy_contents(int from_fd, int to_fd, uint64_t *left_bytes);
