/* The files of a project that the host's own tools execute, or obey, without being asked to. */
#pragma once

#include "base/macros.h"

/* The names of those at the top of a project, apart from git's. Ended by NULL. */
extern const char *const startup_names[];

/* For a plain path, relative to the project: is it one of them, or in one, or such a file of git's?
 */
bool startup_includes(const char *path);
