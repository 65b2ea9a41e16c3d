/*
 * The `process` level: namespaces, seccomp and cgroups on the host's own kernel. It starts machines
 * in two ways. A run's is our direct child. A server's are made by a keeper, so that the forks of a
 * warm interpreter can enter them.
 */
#pragma once

#include "isolation/isolation.h"

int process_open_direct(const struct policy *policy, struct isolation **out, struct error *err);
int process_open_kept(const struct policy *policy, int state_fd, const char *folder,
                      struct isolation **out, struct error *err);
