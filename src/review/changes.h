/* What a run did to a project: one change for each path, and the form in which they are stored. */
#pragma once

#include "review/node.h"

#define CHANGES_MAX 1000000
#define CHANGES_PATH_BYTES_MAX (128 * MIB)

/* Why a change cannot simply be applied. The numbers up to SNAG_TOO_DEEP are stored. */
enum snag {
	SNAG_NONE,
	SNAG_HOST_CHANGED,
	SNAG_HOST_ADDED,
	SNAG_HOST_REMOVED,
	SNAG_UNREADABLE,
	SNAG_TOO_DEEP,
	SNAG_DAMAGED,
	SNAG_NO_FOLDER,
	SNAG_NOT_EMPTY,
	SNAG_GIT_BUSY,
	SNAG_GIT_MOVED,
	SNAG_TORN,
	SNAG_OTHER_PART, /* of its rename, or of its repository */
};

/* Why a change is applied only when the user singles it out. */
enum care {
	CARE_NONE,
	CARE_STARTUP,
	CARE_LINK,
	CARE_REPOSITORY,
};

struct change {
	char *path;             /* plain, and relative to the project */
	struct node base, next; /* the host's as the run ended, and the guest's */
	enum snag found;        /* as the run ended */
	uint64_t rename;        /* unless 0, a number that both ends of a rename have */

	/* The rest is not stored. From changes_link(): */
	struct change *parent, *partner; /* the change to its folder; the rename's other end */
	struct change *end;              /* the first one that is not beneath it */
	/* From review_assess(): */
	enum care care;
	size_t shortest_name;      /* the length of the shortest path that singles it out */
	struct change *repository; /* the first change to the same git data, if it is one */
	enum snag snag;
	struct node host; /* as it is now */
	bool settled;     /* the host has it, or the user dropped it */
	/* From items_group(): the change that stands for it before the user, if any. */
	struct change *item;
	bool wanted, chosen;
};

/* Each folder is directly followed by all that is beneath it. */
struct change_list {
	struct change *items;
	size_t count, room;
	uint64_t left_out; /* special files */
	bool torn;         /* they were found after a reboot, and never synced */
};

#define CHANGES_EACH(at, all)                                                                      \
	for (struct change * (at) = (all)->items; (at) && (at) < (all)->items + (all)->count;      \
	     (at)++)
#define CHANGES_EACH_BACKWARDS(at, all)                                                            \
	for (struct change * (at) = (all)->count ? (all)->items + (all)->count : NULL;             \
	     (at) && (at) > (all)->items && (at)--;)

/* The result lasts until the next one is added. */
struct change *changes_add(struct change_list *changes, const char *path);
void changes_link(struct change_list *changes);
struct change *changes_find(const struct change_list *changes, const char *path);
size_t changes_pending(const struct change_list *changes);
void changes_done(struct change_list *changes);

/* Leaves out those that are settled. */
void changes_format(const struct change_list *changes, struct buf *out);
bool changes_parse(struct span text, struct change_list *out);

/* For plain paths: is `path` that one, or beneath it? All are within "". */
bool change_path_within(const char *path, const char *top);

static inline bool change_makes_folder(const struct change *change)
{
	return S_ISDIR(change->next.mode) && !S_ISDIR(change->base.mode);
}

static inline bool change_removes_folder(const struct change *change)
{
	return S_ISDIR(change->base.mode) && !S_ISDIR(change->next.mode);
}

/* A folder that comes or goes with its entries is no decision of its own. */
static inline bool change_is_implied(const struct change *change)
{
	return change->end > change + 1 && !change->care && !change->repository &&
	       (!change->base.mode || !change->next.mode);
}

/* The old name of a rename that can still be made as one, or else the change itself. */
static inline const struct change *change_source(const struct change *change)
{
	const struct change *from = change->partner;

	return from && change->next.mode && !change->settled && !change->host.mode &&
	                       !from->settled && S_ISREG(from->host.mode)
	               ? from
	               : change;
}
