/* Landlock, for the one thing that mounts cannot do: a read-only folder's sockets still connect. */
#pragma once

#include "confine/view.h"

bool landlock_can_fence_sockets(void);
/*
 * From now on, only sockets made by this process and its descendants can be connected to, and
 * those that the view, already entered, lists one by one. Safe after clone().
 */
int landlock_fence_sockets(const struct view *view);
/* Where the kernel can: from now on, nothing can be written, nor read outside these folders. */
int landlock_only_read(const char *const *folders, size_t count);
