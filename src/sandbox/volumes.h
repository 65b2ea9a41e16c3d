/*
 * A fleet's volumes: trees that outlive sandboxes. In their folder, ID is a volume's tree, with the
 * owners that a layer would have, and ID.json is its record. The server never looks inside a tree.
 */
#pragma once

#include "base/error.h"
#include "base/list.h"

#define VOLUME_ID_SIZE 37 /* a UUID */
#define VOLUME_NAME_MAX 128
#define VOLUME_TOKEN_SIZE 41

struct volume;
struct volumes;

struct volume_info {
	char id[VOLUME_ID_SIZE], name[VOLUME_NAME_MAX + 1];
	char token[VOLUME_TOKEN_SIZE]; /* lets a client at this volume's contents alone */
	uint64_t created_ms;           /* Unix time */
};

struct volumes_spec {
	int state_fd;
	const char *folder; /* is created if need be */
	uint64_t bytes_max; /* for each volume; may be UNLIMITED */
	bool temporary;     /* they are deleted at closing */
};

/* Lives inside whoever has the volume mounted, paused or not. A zeroed one holds nothing. */
struct volume_hold {
	struct list link;
	struct volume *volume;
	/* It has grown while over its limit, so whatever may be writing to it must be stopped. */
	void (*overgrown)(struct volume_hold *hold);
};

int volumes_open(const struct volumes_spec *spec, struct volumes **out, struct error *err);
/* Once every hold is released. Runs the loop until all is written. Accepts NULL. */
void volumes_close(struct volumes *volumes);

/* For a new mount: -ENOENT if no volume has that name, and -ENOSPC if it is full. */
int volumes_resolve(struct volumes *volumes, const char *name, struct volume **out,
                    struct error *err);
/* By id, or NULL. Do not keep a volume across a turn of the loop, unless it is held. */
struct volume *volumes_find(struct volumes *volumes, const char *id);
const struct volume_info *volume_info(const struct volume *volume);

/* While it is held, a volume cannot be deleted, and its size is polled. Set `overgrown` first. */
void volume_hold(struct volume *volume, struct volume_hold *hold);
void volume_release(struct volume_hold *hold);
