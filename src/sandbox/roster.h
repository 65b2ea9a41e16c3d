/*
 * What `hutch ls` reads. Whoever connects to a socket in the server's store is sent a file, with
 * every tenant's sandboxes as [{"id", "state", "isolation", "template", "tenant", "key"}]. Only the
 * server's own user can enter that folder. The key opens that tenant's part of the API.
 */
#pragma once

#include "base/loop.h"
#include "state/state.h"

/* watch_close() ends it. */
int roster_open(struct watch *listener, const struct state *state, struct error *err);
