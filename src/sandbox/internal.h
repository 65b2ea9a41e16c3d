/* What the files of this folder share. */
#pragma once

#include "base/loop.h"
#include "base/sha256.h"
#include "channel/channel.h"
#include "cluster/cluster.h"
#include "sandbox/sandbox.h"
#include "sandbox/volumes.h"

#define FLEET_BUCKETS 1024
#define NO_PAUSE_WITHOUT_STORAGE                                                                   \
	"a sandbox whose template has `storage: false` has no volume, and cannot be paused"

/* Any of them may lead to stopping. task.h has what leads from one to the next. */
enum sandbox_state {
	SANDBOX_STARTING,
	SANDBOX_RUNNING,
	SANDBOX_PAUSING,
	SANDBOX_PAUSED,
	SANDBOX_RESUMING,
	SANDBOX_STOPPING, /* it cannot be found any more */
};

/* A sandbox has one machine after another, or none. */
enum machine_state {
	MACHINE_NONE,
	MACHINE_UP,
	MACHINE_HALTING,
	MACHINE_DOWN, /* until it is removed */
};

/* What a sandbox's task is waiting for. */
enum awaited {
	AWAIT_NOTHING,
	AWAIT_AGENT,
	AWAIT_STARTUP,
	AWAIT_STILLNESS,
	AWAIT_SAVING,
	AWAIT_STOP,
	AWAIT_REMOVAL,
	AWAIT_FILES,
	AWAIT_STORE,
	AWAIT_SOURCE, /* of a fork, to copy its files */
	AWAIT_SEED,
};

struct fleet {
	const struct policy *policy;
	struct isolation *isolation;
	struct cluster *cluster;               /* at the level `kubernetes`; see shared.h */
	const struct protections *protections; /* at the policy's level */
	struct sha256_text credentials;        /* changes with those that guests are given */
	struct seeds *seeds;
	struct pool *pool;
	struct store *store;
	struct vault *vault;
	struct volumes *volumes;
	struct template_store templates; /* zeroed until there is one */
	struct template_store records;   /* the same store, for what goes by id and not by name */
	struct list all, buckets[FLEET_BUCKETS];
	size_t count;
	struct list snapshots;
	size_t snapshot_count,
		snapshots_leaving; /* the first has those being made or removed too */
	uint64_t last_serial;
	struct tally tally;
	bool lasts; /* its store is not a private one */
	bool closing;
};

struct sandbox_mount {
	struct volume_hold hold;
	struct sandbox *sandbox;
};

struct sandbox {
	struct list link, bucket_link;
	struct fleet *fleet;
	enum sandbox_state state;
	struct sandbox_info info;
	struct strv own_env;             /* the client's */
	struct strv env;                 /* all that a command gets, while it has a machine */
	char record_id[RECORD_ID_SIZE];  /* its template's; empty for `host` */
	struct template_handle template; /* from the request, until its first machine starts */
	struct sandbox_mount *mounts;    /* one for each in `info` */
	uint64_t run_began_ms;           /* Unix time; at its start, or its last resume */
	const struct protections *protections;
	struct sha256_text booted_with; /* see sandbox_outfit(); it goes wherever its memory goes */
	bool is_adopted_to_end;
	bool is_trial;
	bool is_seed;            /* it is the fleet's own, and never leaves SANDBOX_STARTING */
	struct sha256_text kind; /* see pool.h */
	struct list spare_link;  /* zeroed unless it is a spare, which is SANDBOX_STARTING too */

	/* What the store is told of it. */
	bool is_stored;
	bool rests;      /* a later server is to keep it paused */
	bool has_rested; /* so a record of it may outlast the host */
	bool is_dirty;   /* its files may not all be on disk */
	bool is_intact;  /* its processes, if it has them still, are fit to go on */
	bool has_image;  /* it has no machine, and the memory among its files goes with them */
	bool files_only; /* its client had it paused without them */

	/* In a cluster: its record as we last read it, or NULL until it has one. */
	json_t *stored;
	json_t *proposed; /* its fields as they were here when the latest write began */
	uint64_t look_again_ms;
	struct buf sealed;
	struct mirror_waiter news;
	bool needs_start; /* its start command has yet to run in its pod */

	struct machine *machine;
	enum machine_state machine_state;
	enum files_origin files;
	bool restores; /* its next machine is to go on from the memory among its files */
	struct channel *channel;
	bool is_answered; /* on that channel */
	struct startup *startup;
	uint64_t excused_until_ms; /* from answering, as it has been frozen */
	struct usage usage;
	struct error failure;
	struct list usage_waiters;
	size_t call_count;

	struct timer deadline; /* of its life, or of its pause */
	struct list tasks;
	size_t task_count;
	enum awaited awaited;
	struct timer next_step, overdue;
	struct files_job files_job;

	json_t *notes;      /* [[Unix ms, text]] */
	struct buf traffic; /* audit lines */
	uint64_t traffic_dropped;
	struct sandbox_metric *metrics;
	size_t metric_count;
	bool has_metric; /* of this run */
	struct timer metric_due;
	uint64_t gauged_ms, gauged_cpu_ms;
};

/* In sandbox.c. The caller fills in all but the id, which may be NULL for a new one. */
struct sandbox *sandbox_new(struct fleet *fleet, const char *id);
/* With the model's template, level and limits. */
struct sandbox *sandbox_new_like(const struct sandbox *model);
void sandbox_free(struct sandbox *sandbox);
/* Moves it to where its serial belongs among the fleet's. */
void sandbox_take_place(struct sandbox *sandbox);
/* In any state. */
struct sandbox *fleet_look_up(struct fleet *fleet, const char *id);
/* Does nothing once it is stopping. */
void sandbox_become(struct sandbox *sandbox, enum sandbox_state state);
/* Ends its calls. The state must say why first, for a client whose stream breaks will ask. */
void sandbox_cut_off(struct sandbox *sandbox);
/* Ends them, if they have not. One that is paused, or would be at its deadline, keeps its files. */
void sandbox_lose_processes(struct sandbox *sandbox);
/* The same for a sandbox that has misbehaved, with the reason in both logs. */
void sandbox_abort(struct sandbox *sandbox, const char *reason);
/* As the fleet closes: frees it soon, having ended it or left it to the next server. */
void sandbox_release(struct sandbox *sandbox, bool leaves_processes);

/* In lifetime.c. Sets the timer that its state calls for. */
void sandbox_watch_deadline(struct sandbox *sandbox);
/* Unix time, or 0 if it has none. */
uint64_t sandbox_due_ms(const struct sandbox *sandbox);
/* Pauses or ends it. */
void sandbox_meet_deadline(struct sandbox *sandbox);
uint64_t sandbox_latest_end_ms(const struct sandbox *sandbox);
int fleet_check_limits(const struct fleet *fleet, const struct limits *limits, struct error *err);

/* In level.c. These fail with the cure. */
int fleet_offer_level(struct fleet *fleet, enum level level, const struct protections **out,
                      struct error *err);
int fleet_choose_level(struct fleet *fleet, const struct sandbox_request *request,
                       enum level *level, const struct protections **out, struct error *err);
/* May one that an earlier server made still run? It sets `protections`. */
int sandbox_check_level(struct sandbox *sandbox, struct error *err);
/* Can its level write its memory among its files? */
bool sandbox_can_save(const struct sandbox *sandbox);
/* How long it may take over what a sandbox usually does in that time. */
uint64_t sandbox_allow_ms(const struct sandbox *sandbox, uint64_t usual_ms);

/*
 * In outfit.c: a hash of what a kernel of its own would be set up with if it booted now. Restored
 * memory keeps what it had, so a new sandbox may start only from memory that had the same.
 */
struct sha256_text sandbox_outfit(const struct sandbox *sandbox);
/* The limits but for the timeout, for such a hash. */
json_t *describe_size(const struct limits *limits);

/* In boot.c. */
/* What starts a kernel in its machine; empty if the template has no Python. */
const struct strv *sandbox_python(const struct sandbox *sandbox);
/* The operator may have stopped offering `host`. */
int sandbox_check_template(const struct sandbox *sandbox, struct error *err);
void sandbox_halt(struct sandbox *sandbox);
/* Lets a machine that is up run, and opens a channel to it. */
int sandbox_reconnect(struct sandbox *sandbox, struct error *err);
/* Fails as the level's `adopt` does. */
int sandbox_adopt_machine(struct sandbox *sandbox, struct error *err);

/* In pause.c: a pause that nobody may refuse. It also settles one that was cut short. */
void sandbox_force_pause(struct sandbox *sandbox, bool keeps_memory);
/* For a running one whose processes are ending: it takes no more calls from now on. */
void sandbox_pause_at_once(struct sandbox *sandbox);
void sandbox_pause_at_deadline(struct sandbox *sandbox);

/* In create.c. `awaited` is AWAIT_SOURCE for a fork, and else AWAIT_NOTHING. */
int sandbox_begin(struct fleet *fleet, const struct sandbox_request *request, enum awaited awaited,
                  struct sandbox_waiter *waiter, struct sandbox **out, struct error *err);

/* In mounts.c. */
/* From a request's, with their ids. */
int fleet_resolve_mounts(struct fleet *fleet, json_t *asked, json_t **out, struct error *err);
void sandbox_hold_volumes(struct sandbox *sandbox);
void sandbox_release_volumes(struct sandbox *sandbox);
/* Adds the "id" or the "path" of each. */
void sandbox_list_mounts(const struct sandbox *sandbox, const char *key, struct strv *out);

/* In history.c. Adds those of a record that it lacks. */
void sandbox_merge_notes(struct sandbox *sandbox, json_t *notes);
/* Samples until it is cut off. */
void sandbox_begin_metrics(struct sandbox *sandbox, bool is_new);

/* In rules.c. */
int fleet_check_rules(const struct fleet *fleet, json_t *rules, struct error *err);
/* With the stored secrets in them, for the gateway. May be NULL. */
json_t *sandbox_expanded_rules(const struct sandbox *sandbox);
void fleet_on_secret_changed(void *fleet);
