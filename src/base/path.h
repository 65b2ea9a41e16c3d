/* Paths as text, and folders opened without following a link. */
#pragma once

#include <sys/types.h>

#include "base/span.h"

/* `path`, taken from the absolute `base` if relative, without ".", ".." or doubled slashes. */
char *path_resolve(const char *base, const char *path);
/* For two such clean paths: is `path` the folder `top`, or beneath it? */
bool path_within(const char *path, const char *top);
const char *path_name(const char *path);
/* Of a clean absolute path. */
char *path_parent(const char *path);
/* Relative, and with no part that is empty, "." or "..", and no NUL. */
bool path_is_plain(struct span path);

/* Whether and how path_open_folder() creates what is missing. */
struct path_maker {
	mode_t mode;
	/* If set, is asked before each folder is made in `parent_fd`. */
	bool (*may_create)(int parent_fd, const void *context);
	const void *context;
};

/*
 * Opens (O_PATH) a folder beneath `top_fd`, a part at a time. A link or ".." gives -ELOOP, so the
 * result cannot lie outside, whatever happens to the tree meanwhile. `maker` may be NULL.
 */
int path_open_folder(int top_fd, struct span path, const struct path_maker *maker);
/* The same from the root, for the folder that holds the last part of a clean absolute path. */
int path_open_parent(const char *path, const struct path_maker *maker);
/* A clean absolute path with every link resolved, as far as it exists. On the heap. */
char *path_make_real(const char *path);
/* As `mkdir -p`, for paths that the caller trusts. */
int path_make_folders(const char *path, mode_t mode);
