/* One file, link or folder, on either side of a review. No call follows a link. */
#pragma once

#include <sys/stat.h>

#include "base/buf.h"

/* Larger files are neither hashed nor shown line by line. */
#define NODE_READ_MAX (8 * MIB)

/* What it was like when we looked. A mode of 0 means that nothing was there. */
struct node {
	uint64_t mode, size, inode, links, mtime_ns, ctime_ns;
	uint64_t hash; /* of the contents, or 0 */
};

struct place {
	int dir_fd;
	const char *name;
};

/* A missing one is no failure. */
int node_stat(struct place place, struct node *out);
/* The permissions that it gets on the host: no special bits, and readable by its owner. */
mode_t node_permissions(const struct node *node);
bool node_same_kind(const struct node *a, const struct node *b);
/* Was it changed after that moment, or may it have been? */
bool node_changed_since(const struct node *node, uint64_t unix_ns);

/* Opens a regular file for reading. */
int node_open(struct place place);
/* A file's contents or a link's target. -EFBIG above NODE_READ_MAX. */
int node_read(struct place place, const struct node *node, struct buf *out);
/* 0 if it cannot be read. */
uint64_t node_hash(struct place place, const struct node *node);
/* In kind, permissions and contents. What cannot be read is equal to nothing. */
bool node_equal(struct place a_place, const struct node *a, struct place b_place,
                const struct node *b);
/* Holes stay holes. */
int node_copy_contents(int from_fd, int to_fd, uint64_t size);

/* Finds paths beneath a folder, and is fast when one follows its sibling. */
struct finder {
	int top_fd; /* borrowed */
	char *folder;
	int folder_fd;
};

/* The place lasts until the next call. A link on the way gives -ELOOP. */
int finder_locate(struct finder *finder, const char *path, struct place *out);
int finder_stat(struct finder *finder, const char *path, struct place *place, struct node *out);
/* Leaves it usable. */
void finder_done(struct finder *finder);
