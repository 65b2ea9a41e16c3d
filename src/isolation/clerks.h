/*
 * A volume's files have the owners that guests gave them, and their links are a guest's. So they
 * are handled by a clerk: an agent that serves file requests, with the volume for its root.
 */
#pragma once

#include "base/error.h"

struct clerks;

/* `state_fd` is the state folder, which records the range of ids. */
int clerks_new(int state_fd, struct clerks **out, struct error *err);
/* Waits for the clerks, whose channels must have been closed. Accepts NULL. */
void clerks_free(struct clerks *clerks);

/* Makes a new, empty folder fit to be a volume. May be called from any thread. */
int clerks_furnish(const struct clerks *clerks, int tree_fd);
/* Returns a channel to a new clerk, which ends when that is closed. */
int clerks_start(struct clerks *clerks, int tree_fd, struct error *err);
