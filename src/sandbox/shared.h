/*
 * Sandboxes that several servers share, at the level `kubernetes`. The record in the cluster is the
 * truth, and a sandbox here follows it. A change is proposed on condition that the record is still
 * the one that we know; if it is not, the task begins again from what it has become.
 */
#pragma once

#include "sandbox/task.h"

/* In shared_record.c. */
/* NULL, and logged, if it is there but cannot be read. */
json_t *shared_read(struct fleet *fleet, const char *id, struct buf *sealed);
/* Takes in the latest record, but for fields that have been changed here and not yet written. */
void shared_take_latest(struct sandbox *sandbox);
/*
 * For a step: awaits the writing of the record as it is here, with `changes` (taken over) and a
 * `note` besides. Either may be NULL. They come to the sandbox only if that succeeds. If it fails,
 * so do all changes that have not been written.
 */
int shared_propose(struct sandbox *sandbox, json_t *changes, const char *note, struct error *err);

/* In shared_follow.c. */
void fleet_follow_cluster(struct fleet *fleet);
/* Connects to it, if it has no machine. */
task_step step_attach;
/* Takes in the latest record, and runs or rests as that says. */
task_step step_follow;
/* Frees it soon, and leaves it as it is in the cluster. */
void shared_let_go(struct sandbox *sandbox);
/* Has a task that waits for its pod look again, or give up with `err`. */
void shared_interrupt(struct sandbox *sandbox, const struct error *err);
/* Its calls fail, and later ones wait for a new channel. */
void shared_lose_channel(struct sandbox *sandbox, const char *reason);

/* In shared_tasks.c. */
extern const struct task_kind shared_saving, shared_pausing, shared_resuming;
/* Another server may have moved the deadline a moment ago. */
void shared_check_deadline(struct sandbox *sandbox);
/* Its pod is a new one, and no other server will run its start command there. */
void shared_start_anew(struct sandbox *sandbox);
task_step step_remove_shared;
