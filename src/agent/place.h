/*
 * Finds where a path leads, a part at a time. Links are read as text and never followed by the
 * kernel, so the magic ones in /proc cannot lead to what the agent has open. The agent's own
 * folder there is closed, but for a few harmless files.
 *
 * The agent may be the sandbox's root. So that no user can borrow its rights, a link that a user
 * has made leads only to what that user could read or change.
 */
#pragma once

#include <limits.h>

#include "base/macros.h"

/* Use `name` in `dir_fd` only with calls that do not follow links. It need not exist. */
struct place {
	int dir_fd;
	char name[NAME_MAX + 1]; /* "." if `dir_fd` is the place itself */
	char real[PATH_MAX];     /* the whole path, with no link before its last part */
};

enum place_use {
	PLACE_TO_SEE, /* names and sizes, whoever made the links */
	PLACE_TO_READ,
	PLACE_TO_CHANGE,
};

/* In place of an errno: a link leads past its owner's rights. */
#define PLACE_LURED (-1000)

struct place_rules {
	bool follows_last;
	enum place_use use;
	/* Optional: creates a folder that is missing on the way, unless a link named it. */
	int (*make_folder)(const void *context, int dir_fd, const char *name);
	const void *context;
};

/* `path` is absolute. Afterwards, even on failure, place_done() is due. */
int place_find(struct place *place, const char *path, struct place_rules rules);
void place_done(struct place *place);
#define AUTO_PLACE(variable) CLEANUP(place_done) struct place variable = { .dir_fd = -1 }

/* Would `name`, in the folder with that real path, lay the agent open? */
bool place_is_private(const char *folder, const char *name);

struct fd_path {
	char text[32 + NAME_MAX];
};

/* For calls that take no descriptor of a folder. */
struct fd_path fd_path(int dir_fd, const char *name);
