/*
 * A fleet's volumes: trees that outlive sandboxes. In their folder, ID is a volume's tree, with the
 * owners that a layer would have, and ID.json is its record. The server never looks inside a tree.
 */
#pragma once

#include "base/error.h"
#include "base/list.h"

#define VOLUMES_MAX 4096  /* in one fleet, whatever its quota */
#define VOLUME_ID_SIZE 37 /* a UUID */
#define VOLUME_NAME_MAX 128
#define VOLUME_TOKEN_SIZE 41

struct channel;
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

/* Lives inside a client's request, for as long as that needs the volume. */
struct volume_visit {
	struct list link, waiting_link;
	struct volume *volume;
	/* What it waited for has happened. `err` is NULL on success. */
	void (*done)(struct volume_visit *visit, const struct error *err);
	/* The volume has been deleted by another, and the visit has ended. */
	void (*ousted)(struct volume_visit *visit);
};

int volumes_open(const struct volumes_spec *spec, struct volumes **out, struct error *err);
/* Once every hold is released. Runs the loop until all is written. Accepts NULL. */
void volumes_close(struct volumes *volumes);

/* For a new mount: -ENOENT if no volume has that name, and -ENOSPC at twice its limit. */
int volumes_resolve(struct volumes *volumes, const char *name, struct volume **out,
                    struct error *err);
/* By id, or NULL. Do not keep a volume across a turn of the loop, unless it is held. */
struct volume *volumes_find(struct volumes *volumes, const char *id);
/* Oldest first; start with NULL. */
struct volume *volumes_next(struct volumes *volumes, struct volume *previous);
const struct volume_info *volume_info(const struct volume *volume);

/* While it is held, a volume cannot be deleted, and its size is polled. Set `overgrown` first. */
void volume_hold(struct volume *volume, struct volume_hold *hold);
void volume_release(struct volume_hold *hold);

/*
 * These two begin a visit, which is done once the change is on disk. -EEXIST for a name that is
 * taken, -EAGAIN if there are `most` already, and -ETXTBSY for a volume that is held.
 */
int volumes_create(struct volumes *volumes, const char *name, uint64_t most,
                   struct volume_visit *visit, struct error *err);
int volume_delete(struct volume *volume, struct volume_visit *visit, struct error *err);

/* A visit to its contents. Leaving is harmless at any time, and to a zeroed visit. */
void volume_visit(struct volume *volume, struct volume_visit *visit);
void volume_leave(struct volume_visit *visit);
/* To its clerk, for call_file(). Make the call at once. */
int volume_open_channel(struct volume *volume, struct channel **out, struct error *err);

/* Counts what is about to be written through the clerk. -ENOSPC if there is no room for it. */
int volume_charge(struct volume *volume, uint64_t bytes, struct error *err);
/* Something has been removed through the clerk. */
void volume_note_removal(struct volume *volume);
/* True if its weight is in doubt, and worth finding out. The visit is done once it is known. */
bool volume_reweigh(struct volume_visit *visit);
