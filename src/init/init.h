/*
 * hutch-init is PID 1 of a guest's kernel. It holds the inner end of the link, and carries out the
 * pilot's orders. What those take differs between Linux in a microVM and gVisor.
 *
 * Its loop also carries a microVM's file requests, so it must never wait for a guest's file.
 */
#pragma once

#include "link/link.h"
#include "link/orders.h"

/* Carries out an order, and ends with init_order_done(), at once or later. The fields last. */
typedef void order_fn(struct span fields);

struct platform {
	/* Once, with the loop ready. */
	int (*boot)(struct error *err);
	/* After that, and whenever the link is parked: ends with init_use_transport(). */
	void (*find_transport)(void);
	/* Optional: the transport broke. If this is NULL, so has the guest. */
	void (*lose_transport)(void);
	order_fn *furnish, *renew, *rest, *wake, *freeze;
	void (*measure)(struct measures *out);
};

/* The first is chosen by `hutch-init gvisor`. */
extern const struct platform gvisor_platform, microvm_platform;

/* The descriptors, which may be one, are borrowed. */
void init_use_transport(int in_fd, int out_fd);
/* `err` is NULL for success. */
void init_order_done(const struct error *err);
/* Sends ORDER_USAGE. */
void init_report_usage(void);
/* Takes over `fd`. */
int init_open_tunnel(enum tunnel_kind kind, struct span fields, int fd);

/*
 * Returns what the agent is to have as its AGENT_FD, by the last of its words: a socket that
 * listens, or its one channel. The pilot's channels are joined to that from now on.
 */
int init_make_agent_socket(const struct plan *plan, struct error *err);
/* Every child is reaped. Once this one has been, the pilot is sent ORDER_ENDED. */
void init_watch_agent(pid_t pid);
