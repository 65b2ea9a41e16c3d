/*
 * The interface to an isolation level. A level starts and stops machines, each with an agent in it,
 * and hands back a channel to that agent. It exposes no pid and no path.
 *
 * Events come from the event loop, never from inside a call made here.
 */
#pragma once

#include "isolation/egress/egress.h"
#include "layers/store.h"
#include "policy/policy.h"

struct machine;

/* How one limit is kept. */
struct enforcement {
	bool hard;         /* the kernel refuses; a soft limit is noticed, and then acted on */
	const char *means; /* for people */
};

/* What differs among the pods of the level `kubernetes`. */
struct pod_protections {
	const char *runtime_class; /* NULL for the cluster's default */
	bool has_user_namespace;
	bool keeps_files; /* it has a volume, and so can be paused */
	bool is_unfenced; /* no NetworkPolicy keeps it from going around the gateway */
};

/* What is in force, for reports and the API. */
struct protections {
	const char *level;
	const char *ids;        /* "reserved", "subordinate", "single" or "runtime" */
	bool shares_namespaces; /* it has none of its own */
	bool multiuser;         /* root and setuid programs are real */
	bool sockets_fenced;
	bool has_network;   /* through the gateway */
	bool keeps_memory;  /* `save` works */
	const char *runner; /* what runs its own kernel, for people; else NULL */
	bool is_emulated;   /* so all takes far longer */
	/*
	 * Set if machines can start from seeds.h's seeds. It changes with whatever of the host
	 * would make one useless: the runner, the guest's kernel, the CPU, our programs.
	 */
	const char *seed_key;
	/* What the `process` level keeps and this one cannot, in words. NULL-terminated, or NULL.
	 */
	const char *const *unenforced;
	struct enforcement limits[LIMIT_COUNT];
	const struct pod_protections *pod; /* NULL at the other levels */
};

struct usage {
	uint64_t hits[LIMIT_COUNT]; /* rises whenever that limit stops something */
	uint64_t peak_memory;
	uint64_t cpu_ms; /* of a run; a server does not ask */
	bool disk_full;
	enum limit stuck; /* a limit that the machine keeps pushing against, or LIMIT_COUNT */
};

/* How a machine stands at one moment. */
struct gauges {
	uint64_t cpu_ms; /* used so far by the processes that it has */
	uint64_t memory_bytes, cache_bytes, disk_bytes;
};

struct machine_events {
	/* The owner takes over the descriptor. */
	void (*connected)(void *owner, int channel_fd);
	/* When asked for, and when something has changed. */
	void (*measured)(void *owner, const struct usage *usage);
	/* Every process has ended. `err` is NULL unless the machine failed to start. */
	void (*stopped)(void *owner, const struct error *err);
	/* Follows `stopped`: the machine has been freed. Only a server's leaves files behind. */
	void (*removed)(void *owner);
	/* After `still`: nothing runs. Or with false, then or later: it cannot be kept so. */
	void (*stilled)(void *owner, bool is_still);
	/* After `save`. `err` is NULL if its memory is now among its files. */
	void (*saved)(void *owner, const struct error *err);
	/* It has a new pod, which we are the first to reach. */
	void (*renewed)(void *owner);
};

/* Which files a server's machine starts with. They go by its id, and outlast it. */
enum files_origin {
	FILES_NEW,
	FILES_OWN,    /* those of an earlier machine of that id */
	FILES_COPIED, /* another's, so whatever identifies a machine in them is renewed */
};

/*
 * Among them, the folder that holds all that a microVM is: its disk, and what `save` left. It has
 * only folders and regular files, which the server can read. A seed's files are this alone.
 */
#define FILES_OF_MACHINE "machine"

/* Slow work on such files. It lives inside its owner until `done`, which is always called. */
struct files_job {
	enum {
		FILES_SYNC, /* they then outlast the level's `epoch` */
		FILES_COPY, /* from `source`, to an id that has none; a failure may leave some */
		FILES_REMOVE,
	} action;
	const char *id, *source;
	uint64_t most_bytes;        /* to copy */
	const struct strv *volumes; /* to sync too; may be NULL */
	bool with_memory;           /* to copy what `save` left, too */
	void (*done)(struct files_job *job, const struct error *err);
};

struct machine_spec {
	const char *id; /* letters and digits */
	struct limits limits;
	const struct machine_events *events;
	void *owner;
	json_t *client_rules; /* may be NULL */
	bool is_setup;        /* a run's first phase, whose files the next machine inherits */
	/* For a server; NULL means `host`. The level may take it over, and leave it zeroed. */
	struct template_handle *template;
	const struct template_store *templates; /* if set, the files keep the template in it */
	enum files_origin files;
	struct strv volumes, volume_paths; /* borrowed: their ids, and where each is mounted */
	enum level level;                  /* for a server */
	/*
	 * To go on from the memory among its files; if that cannot be done, it boots. Either way,
	 * and if this is false, that memory has gone from them by `connected`.
	 */
	bool restores;
	bool is_ending; /* it is adopted only to be stilled and stopped, so it may be stale */
};

/* What a stored template says of the commands in it. */
struct guest_defaults {
	struct strv env, python_argv; /* in place of the level's */
	char *user;                   /* as confine/users.h describes */
	char *workdir;                /* may be NULL */
	bool has_e2b_user;            /* there is an account "user" */
};

struct isolation {
	const struct isolation_ops *ops;
	struct protections protections;
	struct egress *egress;
	struct strv env; /* what a command there starts with, unless told otherwise */
	/* For a run, once its machine is removed: {"path", "action", "message"} for each thing
	 * that was done to keep the host from executing a guest's work. May be NULL. */
	json_t *findings;
	struct strv python_argv; /* starts a kernel; empty if the template has no Python */
	const struct guest_defaults *run_defaults; /* for a run in a stored template; else NULL */
	char epoch[40]; /* files that are not synced are whole for as long as this stays the same */
	uint64_t start_within_ms; /* for a machine; 0 for the usual time */
};

struct isolation_ops {
	int (*start)(struct isolation *isolation, const struct machine_spec *spec,
	             struct machine **out, struct error *err);
	void (*stop)(struct machine *machine);
	void (*measure)(struct machine *machine, bool closely);
	/* Optional. Takes over the socket; if no kernel comes, it is just closed. */
	void (*fork_kernel)(struct machine *machine, int kernel_fd);
	/* Every machine must have been removed. */
	void (*close)(struct isolation *isolation);
	void (*set_rules)(struct machine *machine, json_t *client_rules);
	/* Optional. Returns once no guest runs any more, or they all may again. */
	int (*freeze)(struct machine *machine, bool frozen);

	/*
	 * The rest are for a server. Stops all in a machine, its agent too; see `stilled`. What it
	 * has written is then among its files, even if it has a kernel of its own.
	 */
	void (*still)(struct machine *machine);
	/* Undoes that, or whatever stopped an adopted machine. Harmless on one that runs. */
	void (*stir)(struct machine *machine);
	/* Returns the descriptor of another channel. */
	int (*connect)(struct machine *machine, struct error *err);
	void (*gauge)(struct machine *machine, struct gauges *out);
	/* A volume has grown past the disk limit, and the machine may be to blame. */
	void (*blame_for_disk)(struct machine *machine);
	void (*tend_files)(struct isolation *isolation, struct files_job *job);
	/*
	 * Takes over a machine that an earlier server left, with no `connected`. -ESRCH if there is
	 * none, and -ESTALE if it has more than the policy now gives; `prune` then ends it.
	 */
	int (*adopt)(struct isolation *isolation, const struct machine_spec *spec,
	             struct machine **out, struct error *err);
	/* Once, before any start: ends what was not adopted, and removes the files nobody wants. */
	void (*prune)(struct isolation *isolation, bool (*is_wanted)(void *owner, const char *id),
	              void *owner);
	/* Leaves a connected machine to the next server. Only `removed` follows. */
	void (*leave)(struct machine *machine);

	/* Fails with the cure if the host lacks the level. The result lasts as long as we do. */
	int (*offer)(struct isolation *isolation, enum level level, const struct protections **out,
	             struct error *err);
	/*
	 * Where the level keeps memory: stops the machine, and writes its
	 * memory among its files; see `saved`. Even if that fails, `stir` or `stop` is due. No file
	 * of an earlier `save` is written to, as copies may share it. `stir` may leave the memory
	 * there, since nobody asks to restore what has run on.
	 */
	void (*save)(struct machine *machine);
};

struct machine {
	struct isolation *isolation;
	const struct guest_defaults *defaults; /* for a server; NULL in `host` */
	bool is_restored;       /* by `connected`: it goes on with processes that it had before */
	const char *unrestored; /* or else why not, for people, if it was to; may be NULL */
	const char *trouble;    /* why it cannot be reached at present, for people; may be NULL */
	const struct protections *protections; /* by `connected`, if not the level's; or NULL */
};

/* For one machine, which cannot outlive this process, and whose guest is the caller. */
int isolation_open_for_run(const struct policy *policy, struct isolation **out, struct error *err);

/* Where a server keeps its machines. */
struct server_site {
	int state_fd; /* the state folder, in which a level records what must not change under it */
	const char *files, *volumes; /* folders */
	/* Both are NULL unless machines outlive the server. */
	const char *lasting; /* a folder, for the level to find them again by */
	json_t *remembered;  /* a secret object, which the level may change as it opens */
};

int isolation_open_for_server(const struct policy *policy, const struct server_site *site,
                              struct isolation **out, struct error *err);
/* For the one machine of a build's step, whose files stay in the draft. See step.h. */
int isolation_open_for_step(const struct policy *policy, const struct layer_draft *draft,
                            struct isolation **out, struct error *err);

/* None of those has the level `kubernetes`; see cluster/cluster.h. */
int isolation_refuse_pods(enum level level, struct error *err);

/* The limit that has stopped something since `before` was measured, or LIMIT_COUNT. */
enum limit usage_new_hit(const struct usage *before, const struct usage *after);

static inline int machine_start(struct isolation *isolation, const struct machine_spec *spec,
                                struct machine **out, struct error *err)
{
	return isolation->ops->start(isolation, spec, out, err);
}

/* Harmless at any time before `removed`. */
static inline void machine_stop(struct machine *machine)
{
	machine->isolation->ops->stop(machine);
}

/* Is answered by `measured`, or by `stopped`. `closely` is for when a failure is to be explained.
 */
static inline void machine_measure(struct machine *machine, bool closely)
{
	machine->isolation->ops->measure(machine, closely);
}

/* Replaces the rules that the machine was started with. */
static inline void machine_set_rules(struct machine *machine, json_t *client_rules)
{
	machine->isolation->ops->set_rules(machine, client_rules);
}

static inline void isolation_close(struct isolation *isolation)
{
	if (isolation)
		isolation->ops->close(isolation);
}
