/* Tells from a client's first bytes what it speaks, and for TLS, which server it asks for. */
#pragma once

#include "policy/address.h"

/* The most that is needed to decide. */
#define SNIFF_MAX (32 * KIB)

enum protocol {
	PROTOCOL_UNDECIDED,
	PROTOCOL_OTHER,
	PROTOCOL_HTTP,
	PROTOCOL_TLS,
	PROTOCOL_BAD_TLS, /* it began like TLS, so a server might find a name in it that we did not
	                   */
};

/* `server_name` is left empty if a ClientHello has none. */
enum protocol sniff(struct span bytes, struct hostname *server_name);
