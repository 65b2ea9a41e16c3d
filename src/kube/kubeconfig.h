/* Where a cluster's API server is and who we are to it, as kubectl would find out. */
#pragma once

#include "base/json.h"
#include "base/strv.h"

/*
 * {"cluster", "user", "namespace"}, the first two as a kubeconfig has them but with absolute paths.
 * It looks at $KUBECONFIG, then at the pod that we are in, then at ~/.kube/config. `context` may be
 * NULL, for the current one.
 */
int kubeconfig_find(const struct strv *env, const char *cwd, const char *home, const char *context,
                    json_t **out, struct error *err);
