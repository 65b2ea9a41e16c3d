/*
 * The `process` level: namespaces, seccomp and cgroups on the host's own kernel. It starts machines
 * in two ways. A run's is our direct child. A server's are made by a keeper, so that the forks of a
 * warm interpreter can enter them.
 */
#pragma once

#include "isolation/isolation.h"

int process_open_direct(const struct policy *policy, struct isolation **out, struct error *err);
int process_open_kept(const struct policy *policy, const struct server_site *site,
                      struct isolation **out, struct error *err);
int process_open_step(const struct policy *policy, const struct layer_draft *draft,
                      struct isolation **out, struct error *err);
/* Once a step's machine has been removed: makes what it wrote the draft's LAYER_TREE. */
int process_keep_layer(struct isolation *isolation, const char *id, const struct layer_draft *draft,
                       struct error *err);
