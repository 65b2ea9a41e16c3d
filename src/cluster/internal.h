/* What the files of this folder share. */
#pragma once

#include "base/loop.h"
#include "cluster/cluster.h"
#include "http/pinned.h"
#include "link/pod.h"

#define LABEL_INSTANCE "hutch/instance" /* on all that we make; the settings' `name` */
#define LABEL_ROLE "hutch/role"         /* of a pod: the NetworkPolicy goes by it */
#define LABEL_ID "hutch/id"
#define LABEL_SCOPE "hutch/tenant"
#define LABEL_KIND "hutch/kind"
#define ROLE_SANDBOX "sandbox"
#define ROLE_CONTROL "control"
#define ROLE_SERVER "server"

#define NOTE_RECORD "hutch/record"
#define NOTE_SHUTDOWN "hutch/shutdown" /* what its claim's shutdownTime should be */
#define NOTE_POD "hutch/pod"           /* what stays the same from one of its pods to the next */
#define POD_NOTE_FORMAT 1

/* A sandbox that never gets a record is deleted by the cluster after this long. */
#define UNRECORDED_FOR_MS (START_TIMEOUT_MAX_S * 1000 + READY_WITHIN_MS + 60000)

extern const struct kube_kind kind_sandbox, kind_claim, kind_template, kind_pool, kind_pod,
	kind_secret, kind_policy, kind_config;

struct cluster {
	struct kube *kube;
	json_t *settings; /* see settings.h */
	const char *name;
	struct pinned identity;
	bool is_fenced;
	struct mirror *sandboxes, *pods, *secrets;
	struct mirror *claims, *pools; /* NULL without Agent Sandbox's extensions */
	json_t *names;                 /* of the Sandbox that holds each id's record */
	json_t *doomed;                /* ids, each with whether its deletion has been taken */
	json_t *suspects; /* claims that the last sweep found wrong, with their versions */
	struct timer sweep;
	struct mirror_waiter sweeper;
	struct list levels, machines, paper_followers, chores;
	struct key_copy *keys;
};

struct pod_level {
	struct isolation base;
	struct list link;
	struct cluster *cluster;
	const struct policy *policy;
	char *scope;
	struct list variants; /* of its protections */
	void (*changed)(void *owner, const char *id);
	void *owner;
};

/* A request of ours that is under way, and is freed if the cluster closes first. */
struct chore {
	struct list link;
	void (*drop)(struct chore *chore);
};

/* In digests.c: what the mirrors keep. */
json_t *digest_sandbox(json_t *object);
json_t *digest_claim(json_t *object);
json_t *digest_pod(json_t *object);
json_t *digest_secret(json_t *object);
json_t *digest_nothing(json_t *object);

/* In cluster.c. The name of a sandbox's own Sandbox or claim, on the heap. */
char *cluster_name_for(const struct cluster *cluster, const char *id);
/* An object's metadata, with the instance's label. */
json_t *cluster_metadata(const struct cluster *cluster, const char *name);
/* For shutdownTime, which has whole seconds. JSON's null for 0, or for a time beyond all need. */
json_t *cluster_time(uint64_t unix_ms);

/* In blueprint.c: the part of a spec that Sandbox and SandboxTemplate share. */
json_t *blueprint_of(const struct cluster *cluster, json_t *template, const struct limits *limits);
json_t *blueprint_of_probe(const struct cluster *cluster, bool is_control);

/* In pools.c. */
int pools_set_up(struct cluster *cluster, const struct limits *ceiling, struct error *err);
/* The pool that would have pods of this blueprint, on the heap. */
char *pool_name(const struct cluster *cluster, json_t *template, json_t *blueprint);

/* In fence.c. Sets `is_fenced`. */
int fence_set_up(struct cluster *cluster, struct error *err);

/* In keys.c. Sets `identity`. */
int keys_set_up(struct cluster *cluster, struct state *state, struct error *err);
void keys_on_secret_changed(struct cluster *cluster, json_t *digest);
void keys_done(struct cluster *cluster);

/* In papers.c. */
void papers_on_secret_changed(struct cluster *cluster, json_t *digest);

/* In records.c. The digest of the Sandbox that has this record, or NULL. */
json_t *records_find(const struct cluster *cluster, const char *id);
void records_on_sandbox_changed(struct cluster *cluster, json_t *before, json_t *now);

/* In removal.c. */
void removal_begin_sweeping(struct cluster *cluster);
void removal_drop_claim(struct cluster *cluster, const char *name);
/* On condition that the claim is still as in this digest. NULL or "" is never. */
void removal_set_shutdown(struct cluster *cluster, json_t *claim, const char *time);

/* In level.c. `about` is as NOTE_POD, or a template's settings. */
const struct protections *level_protections(struct pod_level *level, json_t *about);
/* The members of those that the protections depend on. */
json_t *level_traits(json_t *about);
int level_check_policy(const struct policy *policy, struct error *err);
void level_close(struct isolation *isolation);
int level_offer(struct isolation *isolation, enum level level, const struct protections **out,
                struct error *err);

/* In machine.c. */
extern const struct isolation_ops pod_machine_ops;
/* A Sandbox, a claim or a pod of that name has changed. */
void machines_look_again(struct cluster *cluster, const char *name);
/* For a new sandbox's first record: the name of its Sandbox, and its NOTE_POD. */
void machines_describe(struct cluster *cluster, const char *id, const char **name, json_t **about);
