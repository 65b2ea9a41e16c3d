/*
 * The `kubernetes` level: sandboxes as resources of Agent Sandbox. Any number of servers with the
 * same settings share them. None owns one, and none knows of the others; each follows the cluster,
 * and changes it only on condition that it has not changed meanwhile.
 */
#pragma once

#include "isolation/isolation.h"
#include "kube/mirror.h"
#include "state/state.h"

struct cluster;

/* `err` is NULL on success. Never called from inside the call that it answers. */
typedef void cluster_done_fn(void *owner, const struct error *err);

/*
 * For the whole process. Sets up the NetworkPolicy, tries it, and sets up warm pools of the
 * policy's size. From then on it keeps the keys in the state folder the same as the cluster's. Runs
 * the loop meanwhile. The policy and the state must outlive the result.
 */
int cluster_open(const char *settings_path, const struct policy *policy, struct state *state,
                 struct cluster **out, struct error *err);
/* Every level must have been closed. Accepts NULL. */
void cluster_close(struct cluster *cluster);

/* -ENOENT, with the names that there are. The handle has no layers. */
int cluster_open_template(const struct cluster *cluster, const char *name,
                          struct template_handle *out, struct error *err);

/* Would its sandboxes have a volume? */
bool cluster_template_keeps_files(const struct cluster *cluster, const char *name);

/*
 * For the sandboxes of one `scope`, which is a tenant's name or the like. `remembered` is as a
 * server_site's. Its machines have no `still`, `save` or files to tend: `stop` ends a pod's
 * processes, and all else that happens to a pod follows from the sandbox's record.
 */
int cluster_open_level(struct cluster *cluster, const struct policy *policy, const char *scope,
                       json_t *remembered, struct isolation **out, struct error *err);
/* Refuses by name what a client asks of the network that would not be kept. */
int cluster_check_rules(const struct isolation *level, const struct client_rules *rules,
                        struct error *err);
/* As machine_set_rules(), for rules that another server has been given. */
void cluster_follow_rules(struct machine *machine, json_t *client_rules);
