/*
 * The store of reviews. Each is a folder of the state folder, and docs/review.md has its layout.
 *
 *   running -> sealed (synced, with its changes listed) -> gone, once no change is pending
 *
 * A run holds the folder's lock. Whoever finds one that is neither locked nor sealed seals it.
 */
#pragma once

#include "base/error.h"
#include "review/changes.h"

#define REVIEW_ID_SIZE 9

struct review {
	char id[REVIEW_ID_SIZE];
	char *path, *project;
	char *name; /* of --name; may be NULL */
	char *boot_id;
	const char *home; /* the user's; borrowed, and needed by review_assess() */
	uint64_t started_ns;
	int fd;
	/* Once it is sealed or loaded: */
	struct change_list changes;
	struct finder host, guest; /* the project, and the overlay's upper folder */
};

struct reviews {
	struct review **items; /* oldest first */
	size_t count;
};

/* It is locked. Without a `project` it is scratch space, which never outlasts its lock. */
int review_create(const char *state, const char *project, const char *name, struct review **out,
                  struct error *err);
/* The real path of the folder for the overlay. On the heap. */
char *review_layer_path(const struct review *review);
/* Once nothing can write to the layer. It removes a review with no changes. */
int review_seal(struct review *review, struct error *err);

/* Also removes what crashes left half made. A review that cannot be read has no `project`. */
int reviews_list(const char *state, struct reviews *out, struct error *err);
void reviews_done(struct reviews *reviews);

/* -EBUSY if its run, or another command, has it. */
int review_lock(struct review *review, struct error *err);
/* Is its run still going on, or is it still being sealed? */
bool review_is_running(const struct review *review);
/* Reads the changes, sealing it first if its run was killed. Only `to_change` keeps it locked. */
int review_load(struct review *review, bool to_change, struct error *err);
/* Forgets the changes that are settled, and with the last one removes the review. */
int review_save(struct review *review, struct error *err);
int review_remove(struct review *review, struct error *err);
/* Accepts NULL. What is on disk stays. */
void review_free(struct review *review);
