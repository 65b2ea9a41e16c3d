/* Device nodes of the host, for --device and --gpu. */
#pragma once

#include "confine/view.h"

/* Shows one, or each one in a folder, at its own path. */
int devices_add(struct view *view, const char *path, struct error *err);
/* Shows NVIDIA's nodes, and what their driver needs that is not in the system's folders. */
int devices_add_gpu(struct view *view, struct error *err);
