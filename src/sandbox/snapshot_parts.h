/* What snapshots.c, which keeps them, shares with those that make and use them. */
#pragma once

#include "sandbox/internal.h"
#include "sandbox/snapshots.h"

struct snapshot {
	struct list link; /* in its fleet, from when it is stored until it is deleted */
	struct fleet *fleet;
	struct snapshot_info info;
	char files_id[sizeof("snapshot-") + SANDBOX_ID_SIZE];
	char record_id[RECORD_ID_SIZE];
	struct strv env;
	struct sha256_text booted_with; /* its source's */
	size_t holds; /* its files are removed after the last; being in the fleet is one */
	struct list waiters;
	bool keeps_files;
	struct files_job removal;
};

/* Held once, and not yet in the fleet. */
int snapshot_new(const struct sandbox *source, const char *name, struct snapshot **out,
                 struct error *err);
json_t *snapshot_to_record(const struct snapshot *snapshot);
/* Takes over a hold. */
void snapshot_enlist(struct snapshot *snapshot);
struct snapshot *snapshot_hold(struct snapshot *snapshot);
/* Accepts NULL. */
void snapshot_release(struct snapshot *snapshot);

void fleet_load_snapshots(struct fleet *fleet, json_t *records);
bool fleet_has_snapshot_files(struct fleet *fleet, const char *files_id);
/* Once no sandbox is left. A private store's are removed, which takes the loop. */
void fleet_close_snapshots(struct fleet *fleet);

/* In copy.c: the most that a copy of its files, or for it, may take. */
uint64_t sandbox_copy_budget(const struct sandbox *sandbox);
