/* hutch-init in the two containers of a pod that run the template's image. See link/pod.h. */
#pragma once

#include "base/error.h"

/* Fills the volume with the image's own version of each of these folders, once; and POD_ETC. */
int pod_prepare_files(char **folders, struct error *err);
/* Meets the sidecar, and executes the agent. `disk` is the limit, in bytes, or "none". */
int pod_become_agent(const char *disk, struct error *err);

/* Writes `passwd` and `group` into a folder: the image's, with E2B's `user` if they lack it. */
int pod_write_accounts(const char *folder, struct error *err);
