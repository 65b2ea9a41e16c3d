/*
 * Whatever changes a sandbox is a task: a list of steps. A sandbox does one task at a time, in the
 * order asked, so a pause, a fork and a kill that come together need no rules between them.
 */
#pragma once

#include "sandbox/internal.h"

struct task;

/* It fails, or is done, or calls task_await(). */
typedef int task_step(struct sandbox *sandbox, struct task *task, struct error *err);

/* The lists end with NULL. */
struct task_kind {
	task_step *check; /* optional: its refusal needs no cleaning up */
	task_step *const *steps;
	/* Optional. All of these are taken, even once the sandbox has been killed. */
	task_step *const *after_failure;
	bool is_last; /* it goes on though the sandbox is stopping, and then frees it */
};

struct task {
	struct list link, waiters;
	const struct task_kind *kind;
	task_step *const *next; /* NULL until it begins; a step may point it elsewhere */
	struct error failure;

	bool drops_memory, is_forced, is_due, is_wake, leaves_processes;
	bool restores, has_saved; /* what its machine was asked to do */
	uint64_t lifetime_ms, former_end_ms, give_up_ms, delay_ms, began_us;
	struct limits limits;
	unsigned conflicts; /* with other servers */
	enum copy_mode mode;
	struct snapshot *snapshot;
	struct seed *seed;
	struct sandbox **clones;
	size_t clone_count, clones_done;
};

extern task_step *const no_steps[];

/* -EAGAIN if the sandbox has too many, or the fleet is closing. */
int task_check_room(const struct sandbox *sandbox, struct error *err);
/* It begins from the loop. `waiter` may be NULL. */
struct task *task_add(struct sandbox *sandbox, const struct task_kind *kind,
                      struct sandbox_waiter *waiter);
/* The one under way, and the newest. Either may be NULL. */
struct task *task_first(const struct sandbox *sandbox);
struct task *task_last(const struct sandbox *sandbox);
/* Moves the newest ahead of all that have not begun. */
void task_hasten_last(struct sandbox *sandbox);
/* Returns 0. */
int task_await(struct sandbox *sandbox, enum awaited what);
/* The same, for its machine, which is ended if it takes longer than its level is allowed. */
int task_await_within(struct sandbox *sandbox, enum awaited what, uint64_t usual_ms);
/* Does nothing unless that is what is awaited. `err` is NULL on success. */
void task_go_on(struct sandbox *sandbox, enum awaited what, const struct error *err);
void waiters_wake(struct list *waiters, struct sandbox *sandbox, const struct error *err);

/* For steps: these await the outcome. The job needs no `done`, and its `volumes` need not last. */
int task_tend_files(struct sandbox *sandbox, struct files_job job);
/* If `durable`, it outlasts a power cut. */
int task_save(struct sandbox *sandbox, bool durable, struct error *err);
/* A store_done_fn, whose owner is the sandbox. */
void task_on_stored(void *sandbox, const struct error *err);

/* Steps that several kinds take. In boot.c. */
task_step step_await_stop, step_await_removal, step_check_up;
task_step step_open_template; /* ahead of the boot */
task_step step_boot;          /* unless it has a machine */
task_step step_run_startup;   /* if that was booted, and else renews a copy */
task_step step_save_memory;   /* if it has a machine, which is then frozen */
task_step step_freeze;        /* if it has a machine */
task_step step_begin_run;     /* for the task's lifetime; it is stored as running */
task_step step_go_live;
