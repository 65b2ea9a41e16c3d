/* Landlock: for what mounts cannot do, and in their place where there can be none. */
#pragma once

#include "confine/view.h"

enum landlock_grant {
	GRANT_LIST, /* only the names in folders */
	GRANT_READ,
	GRANT_WRITE,
};

/* The version of the kernel's interface, or a negative errno. */
int landlock_abi(void);
/* A ruleset that denies every file, TCP connection and outside signal that this version can. */
int landlock_ruleset_new(int abi);
/* For a file, or for a folder and all that is beneath it. */
int landlock_ruleset_grant(int ruleset_fd, int abi, int fd, enum landlock_grant grant);
/* Needs no_new_privs. Safe after clone(). */
int landlock_ruleset_enter(int ruleset_fd);
/*
 * From now on, only this process and its descendants can be traced or inspected by them, and, from
 * LANDLOCK_ABI_SCOPES on, signalled. Needs no_new_privs. Safe after clone().
 */
int landlock_stand_apart(int abi);

bool landlock_can_fence_sockets(void);
/*
 * From now on, only sockets made by this process and its descendants can be connected to, and
 * those that the view, already entered, lists one by one. Safe after clone().
 */
int landlock_fence_sockets(const struct view *view);
/* Where the kernel can: from now on, nothing can be written, nor read outside these folders. */
int landlock_only_read(const char *const *folders, size_t count);
