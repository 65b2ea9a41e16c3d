/* Walks over trees that a guest shaped: no link is followed, and no depth is too great. */
#pragma once

#include "base/macros.h"

/* Removes `name` and all beneath it, whatever their modes. Nothing else may be changing the tree.
 */
int tree_remove(int dir_fd, const char *name);
/*
 * The bytes that a tree takes on disk, each entry counted as at least one block. A tree too deep
 * to walk counts as endless. A folder that its owner may not list is opened up while it is weighed,
 * and counts as endless if that fails.
 */
uint64_t tree_measure(int dir_fd, const char *name);
/*
 * Makes all beneath an open folder durable. A large tree is synced with its whole file system,
 * which is faster for it, but also waits for what others have written.
 */
int tree_sync(int fd);
