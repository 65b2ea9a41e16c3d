/* What a microVM does by itself, before it has any order. */
#pragma once

#include "base/error.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* Loads the modules, leaves the initrd for a root in memory, and finds the link's transport. */
int boot_microvm(struct error *err);
/* Waits for a device whose name in /dev matches a pattern. The path is on the heap. */
int boot_find_device(const char *pattern, char **out);
