/*
 * The walls of hutch-driver, and so of the program that runs a sandbox's kernel. It is its pilot's
 * companion (confine/spawn.h). Whoever breaks out of a microVM finds the host's programs,
 * read-only, that machine's own disk and memory, and no network. Out of runsc, the sandbox's files
 * too.
 */
#pragma once

#include "confine/spawn.h"
#include "isolation/runners.h"

#define PILOT_PROGRAM GUEST_PROGRAMS "/hutch-pilot"

/* Paths are those that the caller sees. */
struct driver_site {
	enum level level;
	const char *programs;   /* the folder that a guest has as GUEST_PROGRAMS */
	const char *own, *from; /* without the first, it gets a tmpfs; the second may be NULL */
	uint64_t file_bytes;    /* the most that it has reason to write to one file */
};

/* Begins its view. The runner's entries are to follow. */
int driver_view_begin(struct view *view, const struct driver_site *site, struct error *err);
/* Adds those, from the host's own view. */
int driver_view_add_runner(struct view *view, const struct host_runner *runner,
                           const struct ids *ids, struct error *err);

/* Lives for as long as the plan that it is a part of. */
struct driver_walls {
	struct plan plan;
	int pilots_fd;
};

/*
 * Turns the plan for an agent into one for a pilot and its driver. `creds` are powerless ones for
 * the driver. `control_fd` is borrowed. driver_walls_done() is due, even after a failure.
 */
int driver_walls_amend(struct driver_walls *walls, struct plan *plan, const struct view *view,
                       const struct driver_site *site, struct creds creds, int control_fd,
                       struct error *err);
void driver_walls_done(struct driver_walls *walls);
/* For the pilot's /proc. */
unsigned driver_walls_proc_flags(enum level level);
