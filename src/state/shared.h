/*
 * A state folder whose keys are only a copy of a cluster's; see cluster/keys.c. It is marked, since
 * making a copy of a folder that had keys of its own would lose whatever those opened.
 */
#pragma once

#include "base/error.h"

/* In the state folder. A byte asks for a commit, and the answer is the word below, or why not. */
#define KEYS_SOCKET "keys.sock"
#define KEYS_COMMITTED "committed"

/* Before a server opens the folder: it must be of that kind, or new. */
int state_claim_kind(const char *path, bool for_cluster, struct error *err);

/* For `hutch key`, under the lock of the keys. -1 in `*fd` for a folder that is not such a copy. */
int keys_begin_change(int state_fd, int *fd, struct error *err);
int keys_commit(int fd, struct error *err);
