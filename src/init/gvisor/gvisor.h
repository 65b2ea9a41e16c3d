/*
 * hutch-init under gVisor, whose older releases have no mount namespaces, cgroups or nftables. So
 * the agent shares our mounts and network, and has only a pid namespace of its own.
 *
 * A `proc_fd` is our own /proc, which the agent's covers.
 */
#pragma once

#include "init/init.h"

int gvisor_arrange_mounts(struct error *err);
/* Has later programs load stat_preload.c, if this gVisor needs that. */
int gvisor_mend_stat(struct error *err);
/* Once the agent has mounted its /proc. The kernel's own would be the same in every copy. */
int gvisor_cover_boot_id(struct error *err);
int gvisor_renew_boot_id(struct error *err);

/* Returns its pid, once it runs. */
pid_t gvisor_start_agent(struct plan plan, const struct limits *limits, struct error *err);

/* Turns lookups and connections to our sockets. Again after each restore, which forgets that. */
int gvisor_divert_network(const struct capture *capture, struct error *err);

void gvisor_limits_init(int proc_fd, pid_t agent, const struct limits *limits, bool reports_stuck);
/* Nothing is watched until this is set. */
void gvisor_limits_watch(bool on);
void gvisor_limits_measure(struct measures *out);

/* Once, before any guest runs. */
void gvisor_note_mounts(int proc_fd);
/*
 * With the guests stopped: resets their connections to the outside. Fails if they hold anything
 * else that a restore could not bring back.
 */
int gvisor_make_saveable(int proc_fd, struct error *err);
