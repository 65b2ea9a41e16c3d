/*
 * hutch-init under gVisor, whose older releases have no mount namespaces, cgroups or nftables. So
 * the agent shares our mounts and network, and has only a pid namespace of its own.
 *
 * A `proc_fd` is our own /proc, which the agent's covers.
 */
#pragma once

#include "init/init.h"

/* Returns its pid, once it runs. */
pid_t gvisor_start_agent(struct plan plan, const struct limits *limits, struct error *err);

/* Turns lookups and connections to our sockets. Again after each restore, which forgets that. */
int gvisor_divert_network(const struct capture *capture, struct error *err);

void gvisor_limits_init(int proc_fd, pid_t agent, const struct limits *limits, bool reports_stuck);
/* Nothing is watched until this is set. */
void gvisor_limits_watch(bool on);
void gvisor_limits_measure(struct measures *out);

/* Fails if the guests, which are stopped, hold something that a restore could not bring back. */
int gvisor_check_saveable(int proc_fd, struct error *err);
