/* Copies of a sandbox, from which others can start. They belong to one fleet. */
#pragma once

#include "sandbox/sandbox.h"

#define SNAPSHOTS_MAX 1000
#define SNAPSHOT_DEFAULT_TAG "default"

struct snapshot_info {
	char id[SANDBOX_ID_SIZE], sandbox_id[SANDBOX_ID_SIZE];
	char *name; /* NAME:TAG, or NULL */
	bool is_of_host, has_memory;
	enum level level;
	uint64_t cpus, memory; /* its source's limits */
	uint64_t serial;       /* rises with each */
};

/*
 * The sandbox is frozen while its files are copied, and its calls go on afterwards. `name` is
 * NAME or NAME:TAG, or NULL; a snapshot that has it already is replaced. Once the waiter has heard,
 * the snapshot can be found by `id`.
 */
int sandbox_snapshot(struct sandbox *sandbox, enum copy_mode mode, const char *name,
                     struct sandbox_waiter *waiter, char id[SANDBOX_ID_SIZE], struct error *err);
/* By id or name, with or without its tag and "TENANT/". Do not keep it across a turn of the loop.
 */
struct snapshot *fleet_find_snapshot(struct fleet *fleet, const char *text);
/* The same test, but that with no tag any will do. */
bool snapshot_goes_by(const struct snapshot *snapshot, const char *text);
/* Newest first; start with NULL. */
struct snapshot *fleet_next_snapshot(struct fleet *fleet, struct snapshot *previous);
const struct snapshot_info *snapshot_info(const struct snapshot *snapshot);
/* It cannot be found from now on. The waiter, if any, hears with no sandbox once that is stored. */
void snapshot_delete(struct snapshot *snapshot, struct sandbox_waiter *waiter);
