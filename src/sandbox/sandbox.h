/* A server's sandboxes and their lifecycle. Every front goes through this and call.h. */
#pragma once

#include "base/list.h"
#include "isolation/isolation.h"
#include "state/state.h"

#define SANDBOXES_MAX 4096
#define SANDBOX_ID_SIZE 21
/* In a header rule, this, a stored secret's reference and "}" stand for its value. */
#define SECRET_REFERENCE_START "${e2b.secrets."
/* Metadata that begins so says whose this very sandbox is, and a fork does not get it. */
#define OWNER_METADATA "{\"hutch.mcp\":"

struct fleet;
struct sandbox;
struct snapshot;

struct sandbox_lifecycle {
	bool pauses;           /* at its deadline, and is not killed */
	bool drops_memory;     /* as it does so */
	bool wakes;            /* traffic resumes it */
	uint64_t retention_ms; /* how long it may stay paused; 0 is for ever */
};

struct sandbox_request {
	const char *template_name;
	const char *metadata; /* kept for the front, and not read here */
	struct limits limits; /* the timeout among them is its lifetime */
	const struct strv *env;
	/* {"allow": [...], "deny": [...], "headers": [{"host", "headers": {...}}]}, or NULL */
	json_t *rules;
	/* From fleet_open_template(), or NULL for `host`. Taken over if the request is admitted. */
	struct template_handle *template;
	json_t *mounts; /* [{"name": a volume's, "path"}], or NULL */
	struct sandbox_lifecycle lifecycle;
	struct snapshot *snapshot; /* in place of a template, or NULL */
	bool is_trial;             /* the fleet's own, which is neither counted nor stored */
	const enum level *level;   /* NULL for the weakest that it may have */
};

/* What a fork or a snapshot takes besides files. */
enum copy_mode {
	COPY_WHAT_IT_CAN,
	COPY_FILES,
	COPY_MEMORY, /* or it fails */
};

/* What a paused sandbox is to resume with. */
struct sandbox_resumption {
	uint64_t lifetime_ms;
	bool from_files;      /* even if it has its processes */
	struct limits limits; /* 0 for each that stays as it is */
};

struct sandbox_metric {
	uint64_t unix_ms;
	uint64_t busy; /* thousandths of a core, since the one before */
	struct gauges gauges;
};

struct sandbox_info {
	char id[SANDBOX_ID_SIZE];
	char token[41];         /* lets a client into this sandbox alone */
	char traffic_token[41]; /* the same for its ports, if its rules ask for that */
	char *template_name, *metadata;
	json_t *rules;  /* as the client gave them */
	json_t *mounts; /* [{"id", "name", "path"}], or NULL */
	struct sandbox_lifecycle lifecycle;
	struct limits limits;
	enum level level;
	uint64_t started_ms, ends_ms; /* Unix time; a paused one ended as it was paused */
	uint64_t serial;              /* rises with each sandbox */
};

#define TALLY_BUCKETS 12
extern const uint64_t tally_bounds_ms[TALLY_BUCKETS];

/* What a fleet has seen since it was opened. */
struct tally {
	uint64_t created, failed, creating_us;
	uint64_t created_within[TALLY_BUCKETS];
	uint64_t blocked; /* lookups, connections and requests */
};

/* Lives inside whoever waits. To stop waiting, remove the link. */
struct sandbox_waiter {
	struct list link;
	/* `err` is NULL on success. */
	void (*done)(struct sandbox_waiter *waiter, struct sandbox *sandbox,
	             const struct error *err);
};

/*
 * Adopts what an earlier server left. Tries a sandbox, so that a wall that cannot be built stops
 * the start. Runs the loop meanwhile.
 */
int fleet_open(const struct policy *policy, const struct state *state, struct fleet **out,
               struct error *err);
/*
 * Ends every process, and runs the loop until that is done. Paused sandboxes keep their files, as
 * do those that pause at their deadline, unless the store is private. Accepts NULL.
 */
void fleet_close(struct fleet *fleet);
/* The same, but running sandboxes stay for the next server, unless the store is private. */
void fleet_leave(struct fleet *fleet);
/* At the weakest level that it gives. */
const struct protections *fleet_protections(const struct fleet *fleet);
/* The default for each limit, and the most that a client may ask for. */
const struct limits *fleet_ceiling(const struct fleet *fleet);
/* Then it has no volumes, snapshots, forks or stored templates. */
bool fleet_is_in_cluster(const struct fleet *fleet);
const struct tally *fleet_tally(const struct fleet *fleet);
/* The sandboxes that are made ahead, and ready to be taken. */
size_t fleet_count_spares(const struct fleet *fleet);
struct vault *fleet_vault(const struct fleet *fleet);
struct volumes *fleet_volumes(const struct fleet *fleet);
/* Leaves `out` zeroed if the name means `host`. -ENOENT if it means nothing. */
int fleet_open_template(struct fleet *fleet, const char *name, struct template_handle *out,
                        struct error *err);

/* Running sandboxes only. Do not keep the result across a turn of the loop. */
struct sandbox *fleet_find(struct fleet *fleet, const char *id);
/* Newest first; start with NULL. */
struct sandbox *fleet_next(struct fleet *fleet, struct sandbox *previous);
/* The same two, but with paused sandboxes, in which no call can be made. */
struct sandbox *fleet_find_any(struct fleet *fleet, const char *id);
struct sandbox *fleet_next_any(struct fleet *fleet, struct sandbox *previous);
/* For one of those: is it paused, or on its way into or out of a pause? */
bool sandbox_is_paused(const struct sandbox *sandbox);
/*
 * For traffic to a paused sandbox. False if it is not one that traffic resumes. Else the waiter
 * hears, never from inside this call, once it runs or that it cannot.
 */
bool sandbox_wake(struct sandbox *sandbox, struct sandbox_waiter *waiter);
/* Adds a line to the log that its client can read. The oldest lines make room. */
void sandbox_note(struct sandbox *sandbox, const char *format, ...) PRINTF(2);

/* -ERANGE above the ceiling, -EAGAIN if the server is full. Else the waiter hears how it went. */
int sandbox_create(struct fleet *fleet, const struct sandbox_request *request,
                   struct sandbox_waiter *waiter, struct error *err);
/* It cannot be found from now on. The waiter, if any, hears when its last process has ended. */
void sandbox_kill(struct sandbox *sandbox, struct sandbox_waiter *waiter);
/* -EEXIST, to the waiter, if it is paused already. Its calls end as they do at a kill. */
int sandbox_pause(struct sandbox *sandbox, bool keeps_memory, struct sandbox_waiter *waiter,
                  struct error *err);
/* One that is running by then is only prolonged. */
int sandbox_resume(struct sandbox *sandbox, const struct sandbox_resumption *how,
                   struct sandbox_waiter *waiter, struct error *err);
/* Are its processes there to be resumed? */
bool sandbox_has_memory(const struct sandbox *sandbox);
/*
 * Creates a copy of it, which the waiter is given. Those that are asked for in one turn of the loop
 * are copies of the same moment.
 */
int sandbox_fork(struct sandbox *sandbox, enum copy_mode mode, uint64_t lifetime_ms,
                 struct sandbox_waiter *waiter, struct error *err);

/* The waiter, if any, hears once the changes made by the calls below would outlast the server. */
int sandbox_save(struct sandbox *sandbox, struct sandbox_waiter *waiter, struct error *err);
/* For a running one, counted from now. -ERANGE above the ceiling, which also bounds each run. */
int sandbox_set_lifetime(struct sandbox *sandbox, uint64_t lifetime_ms, struct error *err);
/* Lengthens it as far towards that as the ceiling allows, and never shortens it. */
void sandbox_prolong(struct sandbox *sandbox, uint64_t lifetime_ms);
void sandbox_set_lifecycle(struct sandbox *sandbox, const struct sandbox_lifecycle *lifecycle);
/* Replaces its rules. -ERANGE if they ask for more than the operator allows. */
int sandbox_set_rules(struct sandbox *sandbox, json_t *rules, struct error *err);

const struct sandbox_info *sandbox_info(const struct sandbox *sandbox);
/* NULL for a paused one whose level this server does not offer. */
const struct protections *sandbox_protections(const struct sandbox *sandbox);
struct fleet *sandbox_fleet(const struct sandbox *sandbox);
/* When a paused sandbox will be deleted, as Unix time, or 0. */
uint64_t sandbox_expiry_ms(const struct sandbox *sandbox);
/* Oldest first. */
size_t sandbox_count_notes(const struct sandbox *sandbox);
const char *sandbox_read_note(const struct sandbox *sandbox, size_t index, uint64_t *unix_ms);
/* For a running one. The waiter, if any, hears once its usage is fresh, or that it has ended. */
void sandbox_measure(struct sandbox *sandbox, struct sandbox_waiter *waiter);
/* Oldest first; the last is of now, if it runs. Do not keep them across a turn of the loop. */
const struct sandbox_metric *sandbox_metrics(struct sandbox *sandbox, size_t *count);
/* The same without measuring, so the last is up to 5 s old, and there may be none. */
const struct sandbox_metric *sandbox_past_metrics(const struct sandbox *sandbox, size_t *count);
