/* Builds a view with the kernel's descriptor-based mount calls. None of this allocates. */
#pragma once

#include "confine/view.h"

/*
 * A detached, private copy of a bind's source, with its flags already set. `mapping_fd` is a user
 * namespace to see it through, or -1.
 */
int mounts_clone_source(const struct view_entry *entry, int mapping_fd, struct error *err);
/* The same for an entry that is a VIEW_NODE_COPY. */
int mounts_copy_node(const struct view_entry *entry, struct error *err);

/*
 * Builds the view and makes it the root; the old one is gone afterwards. `trees` holds, for each
 * entry that is a bind, its cloned source, and for each layer its folder.
 */
int mounts_enter(const struct view *view, const int *trees, struct error *err);
/* A detached, writable mount of the root that was entered, without what is mounted on it. */
int mounts_clone_root(void);
/* Of every mount in the root that was entered: MS_SHARED, say. */
int mounts_set_propagation(unsigned long propagation);
