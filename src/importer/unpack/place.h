/* Finding and making folders in a layer's tree, whose links are resolved as if it were the root. */
#pragma once

#include <sys/stat.h>

#include "base/span.h"

#define PLACE_DEPTH_MAX 256
#define PLACE_LINKS_MAX 40

#define XATTR_OVERLAY "user.overlay."
#define XATTR_OPAQUE XATTR_OVERLAY "opaque"
/* Until the layer is settled: a folder that the archive used but did not list. */
#define XATTR_IMPLIED XATTR_OVERLAY "hutch.implied"
/* Until then too: a symbolic link with this prefix stands for a hard link to a lower layer. */
#define LOWER_LINK_PREFIX "\001lower\001"

struct place_rules {
	/* Gives -ENOTDIR at a link or a whiteout, where it would follow or replace that. */
	bool folders_only;
	bool only_existing;
	bool mark_implied;
	uint64_t made; /* counts the folders created */
};

/* Opens a folder for reading, and makes what is missing of it. Too deep is -ENAMETOOLONG. */
int place_open(int root_fd, struct span path, struct place_rules *rules);
/* Opens a folder's child, which must not be a link. */
int place_open_child(int dir_fd, const char *name);
/* The path that a link holds, on the heap, or NULL. */
char *place_read_link(int dir_fd, const char *name);

bool place_is_whiteout(const struct stat *st);
int place_make_whiteout(int dir_fd, const char *name);
int place_mark(int fd, const char *xattr);
bool place_is_marked(int fd, const char *xattr);
/* Puts back the time of a folder's last change, as it was in `st`. */
void place_restore_time(int fd, const struct stat *st);
