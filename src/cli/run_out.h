/* `--out`: receives files from the agent, trusting neither their names nor their sizes. */
#pragma once

#include "base/loop.h"
#include "channel/channel.h"
#include "cli/options.h"

struct run_out {
	const struct policy *policy;
	int *dir_fds; /* one for each output */
	struct channel *channel;
	size_t current;
	struct stream *stream;
	struct timer silence;
	void (*done)(struct run_out *out);

	uint64_t bytes_left, entries_left, skipped;
	uint64_t receivable; /* what the agent has been told it may still send */
	bool failed, hit_limit;
	/* The file being received. It gets its name only once it is whole. */
	int file_fd, parent_fd;
	uint64_t file_left;
	char *path;
	char draft[32];
};

/* Creates and opens the host's folders, before any guest can tamper with the way to them. */
int run_out_init(struct run_out *out, const struct invocation *invocation, struct error *err);
/* Ends the guest's processes and copies. `done` may be called before this returns. */
void run_out_start(struct run_out *out, struct channel *channel, void (*done)(struct run_out *));
void run_out_done(struct run_out *out);
