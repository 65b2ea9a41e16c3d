/* One of hutch's own programs, as a child that does one job and never outlives its parent. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/*
 * Starts a program of libexec in a process group of its own, and returns its pid. fds[i] becomes
 * its descriptor i.
 */
pid_t child_start(const char *name, const int *fds, size_t count, struct error *err);
/* In main(): was this program started so? If it was, it now dies with its parent. */
bool child_began(int argc, char **argv);
