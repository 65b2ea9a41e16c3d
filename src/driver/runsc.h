/* The parts of the driver that runs gVisor. */
#pragma once

#include "base/strv.h"
#include "driver/vm.h"

/* In the driver's own /tmp. */
#define RUNSC_BUNDLE "/tmp/bundle"
#define RUNSC_HELPERS "/tmp/bin"

/* What a guest is started with, which is the same each time that it is restored. */
struct runsc_site {
	/*
	 * Its files are reached as one user, who has no power over another's. To gVisor's kernel
	 * that user is root, and to runsc it is RUNSC_SOLE_ID.
	 */
	bool has_one_id;
	struct runsc_mount {
		char *path, *source;
		bool writable;
	} * mounts; /* which others may change too */
	size_t mount_count;
	struct buf signature; /* of those, to tell whether an image had the same */
};

#define RUNSC_SOLE_ID 1

/* Once: makes the mounts, and takes the ids that runsc is to have. */
int runsc_site_prepare(struct runsc_site *site, struct span order, struct error *err);
int runsc_bundle_write(const struct runsc_site *site, struct span order,
                       const struct strv *variables, struct error *err);
