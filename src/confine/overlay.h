/* Overlays, whose changes go to the folder "upper" of a layer. Only the last allocates. */
#pragma once

#include "confine/view.h"

#define STACK_TOP "top"
#define STACK_ROOT "root"
#define STACK_LAYER "layer" /* an empty folder, for the writable half */

/* A detached one. `layer` is a folder that holds nothing, or only an earlier one's "upper". */
int overlay_create(const char *lower, const char *layer, unsigned attributes);
/*
 * The same, from "lower" and "layer" in a folder of the root that is being built. Whatever was
 * mounted on those two is taken off, and the working folder changes.
 */
int overlay_from_stage(int root_fd, const char *stage);
/*
 * Mounts the STACK_TOP of a folder, above the view's layers, on its STACK_ROOT. `trees` holds a
 * descriptor for each entry that is a layer. The working folder changes.
 */
int overlay_stack(int stage_fd, const struct view *view, const int *trees, bool writable);
/*
 * A guest can rename the folders above a mount, and leave anything in their place. This moves that
 * aside, in the upper half of an overlay that is not mounted.
 */
int overlay_make_way(int upper_fd, const char *path, mode_t type);
