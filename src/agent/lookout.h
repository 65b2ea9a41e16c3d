/*
 * Notices changes in a folder, or in a whole tree. Whatever might have been missed is a failure.
 *
 * All lookouts share one inotify instance, which exists only while they do: the host grants few,
 * and every sandbox draws on the same.
 */
#pragma once

#include <dirent.h>

#include "base/error.h"
#include "base/list.h"
#include "base/loop.h"
#include "channel/file_protocol.h"

/* Lives inside its owner, who fills in the first part. Neither callback may stop it. */
struct lookout {
	bool recursive, allows_remote;
	/* `name` is relative, and "." for the folder itself. */
	void (*changed)(struct lookout *lookout, enum file_change change, const char *name);
	/* It has become ready, or has failed. */
	void (*stirred)(struct lookout *lookout);

	bool is_ready; /* every folder that there was at the start is watched */
	struct error failure;

	struct list link, spots, unscanned;
	char *top;
	struct spot *scanned;
	DIR *scan;
	struct timer turn;
};

/* `real` is a folder's path, with no link in it. Afterwards lookout_stop() is due. */
void lookout_start(struct lookout *lookout, const char *real);
/* Makes it fail, if it has not already. */
void lookout_fail(struct lookout *lookout, const struct error *err);
/* Reports what has happened until now, as far as that takes little time. */
void lookout_catch_up(struct lookout *lookout);
/* Accepts one that was never started, or has been stopped. */
void lookout_stop(struct lookout *lookout);
