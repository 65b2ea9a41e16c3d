/*
 * Seeds at rest. A seed is the files of a machine that was saved before anyone had used it, and
 * from which others start. They lie on a shelf, seeds/TENANT in the state folder, which all servers
 * there share:
 *
 *   NAME/machine/   the seed; its name is a hash of all that it depends on, and it never changes
 *   NAME.lock       held by the server that is making it
 *   NAME.work-*     on its way in or out
 *
 * A store uses a seed through hard links of its own, so the shelf can be cleared at any time.
 */
#pragma once

#include "base/error.h"

#define SEEDS_FOLDER "seeds"
/* On one shelf. The one that was fetched longest ago makes room. */
#define SEEDS_MAX 16
#define SEED_KEPT_DAYS 7

/* Returns a descriptor. */
int seeds_open_shelf(const char *state_path, const char *tenant, struct error *err);
/* Returns a descriptor that is the right to make that seed. -EWOULDBLOCK if another has it. */
int seeds_claim(int shelf_fd, const char *name);

/* `files_fd` is a store's folder of machines' files. A failure leaves nothing under `id`. */
/* Gives `id` the files of `source`, which must have been saved and stopped. */
int seeds_link(int files_fd, const char *source, const char *id);
/* Gives `id` those of a seed. -ENOENT if there is none. */
int seeds_fetch(int shelf_fd, const char *name, int files_fd, const char *id);
/* The reverse, for files that have been synced. */
int seeds_shelve(int shelf_fd, const char *name, int files_fd, const char *id);

/* For one that has proved useless. Its space is left for seeds_collect(). */
void seeds_withdraw(int shelf_fd, const char *name);
/* On every shelf, removes what is too old, too many or half made. It is slow, so for any thread. */
void seeds_collect(const char *state_path);
