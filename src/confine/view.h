/* A root file system, described as a list. Nothing is in a sandbox's view unless it is listed. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "base/span.h"

enum view_kind {
	VIEW_FOLDER,
	VIEW_FILE,    /* `source` is its text, or else `contents` its bytes; `bytes` pads it */
	VIEW_LINK,    /* `source` is its target */
	VIEW_BIND,    /* `source` is a path outside, shown with all that is mounted beneath it */
	VIEW_ALIAS,   /* `source` is a path of this view, read-only and without what is mounted
	                 beneath it */
	VIEW_SCRATCH, /* a folder that stays writable when the root is made read-only */
	VIEW_TMPFS,   /* a writable file system of its own, of `bytes` */
	VIEW_OVERLAY, /* `source` is a folder of this view, which holds "lower" and "layer" */
	VIEW_COVER,   /* a read-only copy of `source`, a path of this view, on what is there */
	VIEW_PIN, /* an empty folder, which keeps the folder `source` of this view from being moved
	           */
	VIEW_PROC,
	VIEW_DEVPTS,
	VIEW_LAYER, /* `source` is a tree outside, for one of the next two; the highest comes first
	             */
	VIEW_STACK, /* a folder, whose STACK_TOP and the layers appear read-only as its STACK_ROOT
	             */
	/*
	 * The same of the folder `source`, but writable, and as the root for all later entries.
	 * What they put beneath `path` stays in the first root's memory, and ends up read-only.
	 */
	VIEW_ROOT,
};

enum view_flag {
	VIEW_WRITABLE = 1 << 0,
	VIEW_DEVICE = 1 << 1,
	/* Under root, these are shown through an idmapped mount, as the guest's own. */
	VIEW_CALLERS = 1 << 2,
	VIEW_OF_USER = 1 << 3,  /* a folder that belongs to `user`, not root */
	VIEW_UNSEALED = 1 << 4, /* a /proc for the keeper, whose children must mount their own */
	VIEW_KEPT =
		1 << 5, /* a bind of the sandbox's own files, in which mount points are created */
	VIEW_IF_FREE = 1 << 6,  /* a file that gives way to whatever a guest has left there */
	VIEW_OWNED = 1 << 7,    /* what is created gets `uid` and `gid` */
	VIEW_REPLACES = 1 << 8, /* a file that takes the place of any other */
	VIEW_NESTING = 1 << 9,  /* a /proc that leaves room for a companion's user namespaces */
	/* For a companion: a bind of its leader's root, but for /proc. Later mounts follow. */
	VIEW_OF_LEADER = 1 << 10,
	/* Under root: a folder with a node like the device `source`, which anyone may open. */
	VIEW_NODE_COPY = 1 << 11,
};

struct view_entry {
	enum view_kind kind;
	unsigned flags;
	char *path, *source;
	struct span contents; /* borrowed, unless it is `copy` */
	char *copy;
	mode_t mode; /* for a bind, the type of its source */
	uid_t uid;
	gid_t gid;
	uint64_t bytes;
	struct timespec modified; /* of a file, unless zero */
	/* What the source was when it was checked. Anything else found there later is refused. */
	dev_t device;
	ino_t inode;
};

struct view {
	struct view_entry *entries;
	size_t count;
	/*
	 * The root is a tmpfs of `root_bytes`, or else the folder `lower`. It ends up read-only,
	 * unless there is a `layer`: a folder in which the writable half of an overlay is created.
	 */
	uint64_t root_bytes;
	char *lower, *layer;
	bool is_read_only;   /* in the end, though it has a layer */
	bool stays_writable; /* for a `lower` that keeps its own rules */
	/* Or else it is the root that an earlier sandbox handed over. Borrowed. */
	const int *inherited_fd;
};

void view_done(struct view *view);
#define AUTO_VIEW CLEANUP(view_done)

/* Entries are applied in order, and missing parents are created. The result is short-lived. */
struct view_entry *view_add(struct view *view, enum view_kind kind, const char *path,
                            const char *source);
void view_add_folder(struct view *view, enum view_kind kind, const char *path, mode_t mode);
/* Checks the source now, following links. */
int view_add_bind(struct view *view, const char *path, const char *source, unsigned flags,
                  struct error *err);
/* Makes the bind of a small regular file a copy of it. Anything else stays as it is. */
void view_copy_in_place(struct view *view, struct view_entry *entry);
/* For a source that the caller has looked at itself. */
int view_add_checked_bind(struct view *view, const char *path, const char *source,
                          const struct stat *st, unsigned flags, struct error *err);
