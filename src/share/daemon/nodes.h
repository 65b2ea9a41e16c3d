/*
 * The files that the guest's kernel knows, and their names. A node is found by its name alone, as
 * the numbers of a host's files do not last; so only hard links that the guest made share one.
 */
#pragma once

#include "base/list.h"
#include "share/protocol.h"

struct node {
	uint64_t lookups;                   /* the kernel's references */
	struct list names, children, files; /* a folder has at most one name */
	struct list in_folders;
	struct fuse_attr attr; /* as last heard, but with the number that the guest knows it by */
	uint32_t identity, stamp;
	uint64_t cached_version;   /* of what the kernel has of its contents, or 0 */
	bool was_read, is_program; /* of a template's */
	bool is_mounted;           /* so that it is its path, whatever is there after a restore */
	bool is_steady;            /* nobody outside is expected to change it */
};

struct name {
	struct list in_node, in_parent;
	struct name *next; /* in its bucket */
	struct node *parent;
	struct node *node; /* NULL where it is remembered that there is none */
	uint32_t hash;
	uint16_t len;
	char text[];
};

void nodes_init(void);
/* An id is an address, which the kernel only ever hands back. */
struct node *node_of(uint64_t id);
uint64_t node_id(const struct node *node);
struct node *node_new(const struct fuse_attr *attr);
/* Frees it, and then its folders, if nothing refers to them. */
void node_collect(struct node *node);
/* Adds its path, and then `child` unless that is empty. -ESTALE if it has lost its name. */
int node_add_path(const struct node *node, struct span child, struct buf *out);
bool node_is_nameless(const struct node *node);
/* All folders, by `in_folders`. */
struct list *nodes_folders(void);

struct name *name_find(const struct node *parent, struct span text);
/* Takes the name from any node that has it. `node` may be NULL. */
void name_give(struct node *parent, struct span text, struct node *node);
/* Accepts NULL. */
void name_remove(struct name *name);

static inline struct span name_text(const struct name *name)
{
	return (struct span){ name->text, name->len };
}
