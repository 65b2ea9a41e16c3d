/*
 * Between hutch and its gateway, on SOCK_SEQPACKET. Guests' bytes never travel here.
 *
 * The control socket:
 *   host     {"audit", "learn", "authority": its PEM if there is one already, "wants_trust"};
 *            carries a file of the operator's own roots, and one of all that guests trust
 *   gateway  only if trust is wanted: {"authority", "certificate"}; carries a Java keystore
 *   host     a guest_kind for each sandbox; carries that sandbox's socket, and then its own
 *
 * A sandbox's socket:
 *   host     {"id", "flag", "proxy_token", "network", "client", "secrets"}, at first and at each
 *            change. Shutting the socket down ends the sandbox's connections.
 *   gateway  reports, each starting with its kind
 */
#pragma once

#include "base/macros.h"

#define GATEWAY_CONTROL_FD 3
#define GATEWAY_MESSAGE_MAX (192 * KIB)
#define GATEWAY_ROOTS_MAX (8 * MIB)
#define GATEWAY_ALIASES_BYTES (2 * MIB)
#define AUDIT_FORMAT 1
/* The files in which a guest finds the roots that it is to trust. */
#define TRUST_BUNDLE_NAME "ca-bundle.pem"
#define TRUST_KEYSTORE_NAME "cacerts"

enum guest_kind {
	GUEST_CAPTURED = 'G', /* a DNS socket, and a listener if it has a network */
	GUEST_LASTING = 'L',  /* the same, after a file that keeps its aliases */
	GUEST_PROXIED = 'P',  /* a listener for the requests of an HTTP proxy's clients */
	/* A SOCK_SEQPACKET, whose every message is NAME:PORT and carries a connection to that. */
	GUEST_HANDED = 'H',
};

enum gateway_report {
	REPORT_AUDIT = 'A',   /* whole lines */
	REPORT_BLOCKED = 'B', /* {"host", "port", "reason", "cure"} */
	REPORT_REACHED = 'R', /* HOST:PORT, while learning */
};
