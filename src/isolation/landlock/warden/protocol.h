/*
 * Between hutch and its warden, on SOCK_SEQPACKET.
 *
 *   hutch    the orders, with the descriptors below. Shutting the socket down ends the run.
 *   warden   reports. Its end closes once no process and no private file is left.
 *
 * The warden's arguments are in the order of enum warden_argument.
 */
#pragma once

#include <netinet/in.h>

#include "base/error.h"
#include "confine/rlimits.h"
#include "policy/network.h"

#define WARDEN_LINK_FD 3

enum warden_argument {
	WARDEN_ARG_AGENT = 1,
	WARDEN_ARG_FOLDER, /* the private one, which it removes */
	WARDEN_ARG_CALLERS_HOME,
	WARDEN_ARG_GUESTS_HOME,
	/* From here on, real paths: those that are writable, after a 'w'; shown sockets, after 's'.
	 */
	WARDEN_ARG_PATHS,
};

enum warden_descriptor {
	WARDEN_FD_RULESET,
	WARDEN_FD_CHANNEL,
	WARDEN_FD_TERMINAL,  /* a master, or /dev/null */
	WARDEN_FD_FOLDER,    /* holds the lock */
	WARDEN_FD_ENTRANCES, /* from here on, the cgroup's */
};

struct warden_orders {
	int abi;
	struct rlimits rlimits;
	/* On the host's loopback, and open to guests: the proxy's, and those of --host-port. */
	uint16_t ports[HOST_PORTS_MAX + 1];
	size_t port_count;
};

struct warden_report {
	enum {
		WARDEN_STARTED,
		WARDEN_FAILED,
		WARDEN_BLOCKED
	} kind;
	pid_t agent;
	struct sockaddr_in blocked;
	struct error failure;
};
