/* What volumes.c, which keeps the records, shares with volume_weight.c. */
#pragma once

#include "base/filesystem.h"
#include "base/loop.h"
#include "base/worker.h"
#include "isolation/clerks.h"
#include "sandbox/call_file.h"
#include "sandbox/volumes.h"

enum volume_state {
	VOLUME_CREATING, /* until its record is on disk */
	VOLUME_READY,
	VOLUME_DELETING, /* until its record is gone from the disk */
	VOLUME_EMPTYING, /* until its tree is */
};

struct volumes {
	int state_fd, fd;
	uint64_t bytes_max;
	bool temporary;
	struct list all;
	struct clerks *clerks; /* these two are made when first needed */
	struct worker *worker;

	struct timer poll;
	struct growth growth;
};

struct volume {
	struct list link;
	struct volumes *volumes;
	enum volume_state state;
	struct volume_info info;
	struct list holds, visits;
	struct list waiting; /* the visits that wait for the worker, or for a weighing */
	struct list queued;  /* those that came too late for it, and wait for the next */

	struct job job;
	int job_result;
	struct channel *channel; /* while it has a clerk */
	struct timer idle;
	struct call *call; /* our own: a weighing, or the emptying */

	struct weight {
		bool is_known;
		bool is_stale;  /* the clerk has made a change since the last weighing began */
		bool is_polled; /* a guest may have */
		uint64_t bytes;
		uint64_t charged,
			charged_before; /* since the last weighing began, and up to this one */
		uint64_t at_growth, began_ms, took_ms;
		uint64_t found;
		unsigned failures;
	} weight;
};

/* A call of our own, on the whole tree. */
int volume_call(struct volume *volume, enum file_verb verb, const struct call_ops *ops,
                struct error *err);
void volume_tell_waiting(struct volume *volume, const struct error *err);
/* -ENOSPC, with the words for a full volume. */
int volume_refuse_full(const struct volume *volume, struct error *err);
