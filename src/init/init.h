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
	/* Once, with the loop ready. Gives init_link() its transport. */
	int (*boot)(struct error *err);
	/* `renew` is only for a guest that has an agent. */
	order_fn *furnish, *renew, *rest, *wake, *freeze, *cull;
	void (*measure)(struct measures *out);
	/* Optional: how the guest ends, if PID 1 cannot simply exit. */
	void (*halt)(void);
	/* In our working folder. NULL for an abstract one, if guests have a network of their own.
	 */
	const char *agent_socket_name;
};

/* The first is chosen by `hutch-init gvisor`. */
extern const struct platform gvisor_platform, microvm_platform;

_Noreturn void init_run(const struct platform *chosen);
/* Says why on the console, and ends the guest. */
_Noreturn void init_give_up(const struct error *err);

struct link *init_link(void);
/* `err` is NULL for success. */
void init_order_done(const struct error *err);
/* Sends ORDER_USAGE. */
void init_report_usage(void);

/*
 * Returns what the agent is to have as its AGENT_FD, by the last of its words: a socket that
 * listens, or its one channel. The pilot's channels are joined to that from now on.
 */
int init_make_agent_socket(const struct plan *plan, struct error *err);
/* Every child is reaped. Once this one has been, the pilot is sent ORDER_ENDED. */
void init_watch_agent(pid_t pid);
