/*
 * What `--name` keeps in the state folder:
 *
 *   names/NAME/format       1
 *   names/NAME/home/        the sandbox's home folder
 *   names/NAME/run-N        describes a live run, which holds a lock on it
 *   names/NAME/run-N.sock   that run's control socket
 *
 * Several runs may be live under one name, and share its home as programs outside share yours. The
 * first answers to NAME, the others to NAME@2 and so on.
 */
#pragma once

#include "base/json.h"
#include "base/strv.h"

#define NAME_RUNS_MAX 32

/* One run's place under a name. */
struct name_slot {
	char *name; /* NAME or NAME@N; NULL if this holds nothing */
	unsigned number;
	int folder_fd, lock_fd;
	json_t *record; /* of another process's run; NULL while that has not described itself */
};

void name_slot_done(struct name_slot *slot);
#define AUTO_SLOT CLEANUP(name_slot_done)

/* Creates what is missing, and takes the first free place. `home` is a path on the heap. */
int name_claim(const char *state, const char *name, struct name_slot *out, char **home,
               struct error *err);
int name_listen(const struct name_slot *slot);
int name_describe(const struct name_slot *slot, const json_t *record);

/* The live run that answers to `wanted`. A plain NAME is the first of those that are left. */
int name_find_live(const char *state, const char *wanted, struct name_slot *out, struct error *err);
int name_connect(const struct name_slot *slot);

/* Sorted. */
int names_list(const char *state, struct strv *out, struct error *err);
/* Refuses a name that has a live run. */
int name_remove(const char *state, const char *name, struct error *err);
