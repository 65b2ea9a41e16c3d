/*
 * The unpacker sees no lower layer, so that layers can be unpacked at once and in confinement. This
 * finishes what depends on them:
 * - A folder that the archive only implied takes on the lower one's owner and mode. If there is a
 *   link in its place, as /bin often is, its contents go where that leads.
 * - A hard link to a lower layer's file is made.
 * - A whiteout with no lower folder is dropped, since overlayfs would list it.
 * - An opaque root, which overlayfs ignores, becomes whiteouts and opaque folders.
 */
#pragma once

#include "layers/store.h"

/* `lower` has the lowest layer first. */
int settle_layer(const struct layer_draft *draft, const struct layer *lower, size_t count,
                 struct error *err);
