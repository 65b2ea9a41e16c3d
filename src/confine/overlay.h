/* Overlays, whose changes go to the folder "upper" of a layer. None of this allocates. */
#pragma once

#include "base/error.h"

/* A detached one. `layer` is an empty folder. */
int overlay_create(const char *lower, const char *layer, unsigned attributes);
/*
 * The same, from "lower" and "layer" in a folder of the root that is being built. Whatever was
 * mounted on those two is taken off, and the working folder changes.
 */
int overlay_from_stage(int root_fd, const char *stage);
