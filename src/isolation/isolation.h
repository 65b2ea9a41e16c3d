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

/* What is in force, for reports and the API. */
struct protections {
	const char *level;
	const char *ids;        /* "reserved", "subordinate" or "single" */
	bool shares_namespaces; /* it has none of its own */
	bool multiuser;         /* root and setuid programs are real */
	bool sockets_fenced;
	bool has_network; /* through the gateway */
	/* What the `process` level keeps and this one cannot, in words. NULL-terminated, or NULL.
	 */
	const char *const *unenforced;
	struct enforcement limits[LIMIT_COUNT];
};

struct usage {
	uint64_t hits[LIMIT_COUNT]; /* rises whenever that limit stops something */
	uint64_t peak_memory;
	uint64_t cpu_ms; /* of a run; a server does not ask */
	bool disk_full;
	enum limit stuck; /* a limit that the machine keeps pushing against, or LIMIT_COUNT */
};

struct machine_events {
	/* The owner takes over the descriptor. */
	void (*connected)(void *owner, int channel_fd);
	/* When asked for, and when something has changed. */
	void (*measured)(void *owner, const struct usage *usage);
	/* Every process has ended. `err` is NULL unless the machine failed to start. */
	void (*stopped)(void *owner, const struct error *err);
	/* Follows `stopped`: nothing of the machine is left, and it has been freed. */
	void (*removed)(void *owner);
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
};

struct machine {
	struct isolation *isolation;
	const struct guest_defaults *defaults; /* for a server; NULL in `host` */
};

/* For one machine, which cannot outlive this process, and whose guest is the caller. */
int isolation_open_for_run(const struct policy *policy, struct isolation **out, struct error *err);
/*
 * For a server's machines. Their files go in `folder`, and whatever is there already is removed.
 * `state_fd` is the state folder, in which the level records what must not change under it.
 */
int isolation_open_for_server(const struct policy *policy, int state_fd, const char *folder,
                              struct isolation **out, struct error *err);
/* For the one machine of a build's step, whose files stay in the draft. See step.h. */
int isolation_open_for_step(const struct policy *policy, const struct layer_draft *draft,
                            struct isolation **out, struct error *err);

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
