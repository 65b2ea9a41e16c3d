/*
 * A share is a sandbox's whole view, seen from a microVM. A FUSE daemon in the guest asks a file
 * server outside, by path. All state is the guest's, so any server of a like view will do.
 */
#pragma once

#include "base/error.h"

/*
 * Outside, for a child of the pilot, whose walls and rights are all that confine the guest. Serves
 * the process's root on a stream socket until that ends, blocking. Closes every other descriptor
 * from 3 on. Returns the exit status.
 */
int share_serve(int fd);

enum share_mode {
	/* Read-only, and cached until share_renew(). An overlay's lower half; setuid bits count. */
	SHARE_TEMPLATE,
	/* For host paths and volumes, which are bound from it. One serves any number of them. */
	SHARE_LIVE,
	/* A run's root. There is one user, so it is the server that checks permissions. */
	SHARE_VIEW,
};

struct share;

/* These come from the event loop. */
struct share_ops {
	/* Returns a socket that is joined to a new TUNNEL_SHARE, which the share takes over. */
	int (*dial)(void *owner);
	void (*renewed)(void *owner);
	/* The daemon has gone, or a program that a restored guest is running has been replaced. */
	void (*failed)(void *owner);
};

/*
 * Inside. Mounts a share on the folder `target`, and forks its daemon, which the caller reaps and
 * must never freeze. This does not block, but whatever touches the mount waits for the caller's
 * event loop, and so must be another process. NULL on failure.
 */
struct share *share_mount(const char *target, enum share_mode mode, const struct share_ops *ops,
                          void *owner, struct error *err);
/* After a restore, once the old tunnels have broken: forgets whatever has changed outside. */
void share_renew(struct share *share);
