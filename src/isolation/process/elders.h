/*
 * The keepers that earlier servers left, and their sandboxes. An elder creates nothing more, so it
 * may be of another version or policy: all that passes is a description, and descriptors.
 */
#pragma once

#include "base/loop.h"
#include "isolation/process/keeper.h"

struct elder {
	struct list link;
	struct cgroup_home cgroups; /* its server's claim, in which its sandboxes' are */
	char *claim;
	bool shows_too_much;    /* for the policy of today */
	bool stays;             /* a sandbox of its is left for the next server */
	int line_fd, folder_fd; /* the latter is borrowed */
	char *socket_name;
	struct watch exit;
	size_t users; /* its own process, and each of its sandboxes */
};

/* A sandbox that nobody has adopted yet. */
struct orphan {
	struct list link;
	char *id;
	struct elder *elder;
	int pidfd, aliases_fd;
	struct handles handles;
};

struct elders {
	struct list all, orphans;
};

/* Fills in what this server's keepers will tell the next. */
void legacy_describe(struct keeper_legacy *legacy, const struct policy *policy,
                     const struct cgroup *claim, const struct cgroup_home *held);
/* Has a keeper hold a sandbox that it has just created. */
int legacy_hold(struct keeper *keeper, const char *id, const struct handles *handles,
                int aliases_fd, uint64_t look_within_ms, struct error *err);

void elders_init(struct elders *elders);
/* Hears from each that has a socket in the folder. Afterwards, only orphans of theirs run. */
int elders_greet(struct elders *elders, int folder_fd, const struct policy *policy,
                 struct error *err);
struct orphan *elders_find_orphan(const struct elders *elders, const char *id);
/* Closes the descriptors that have not been taken. elder_release() is due. */
void orphan_free(struct orphan *orphan);
/* Ends those that are left, and waits for that. */
void elders_end_orphans(struct elders *elders);
void elder_release(struct elder *elder);
/* Orphans are left as they are. Waits for the elders that have nothing to keep. */
void elders_done(struct elders *elders);
