/*
 * Connections to the ports of sandboxes. How one is carried is hidden here: its user gets a stream
 * socket, which for a level that cannot pass descriptors would be one end of a pair.
 */
#pragma once

#include "sandbox/sandbox.h"

/* The rest of a sandbox's calls are left for its commands and files. */
#define PORT_CONNECTIONS_MAX 256

struct port_connection;

enum port_end {
	PORT_NOT_OPEN,
	PORT_SANDBOX_GONE, /* or paused */
	PORT_BUSY,         /* for now; see the error */
};

/* Callbacks come only from the event loop. */
struct port_ops {
	/* The owner takes it over. It may be shared with the sandbox: never block on it. */
	void (*connected)(void *owner, const struct sandbox *sandbox, int fd);
	/* Before that or after it. The connection is gone. */
	void (*ended)(void *owner, enum port_end end, const struct error *err);
};

struct port_request {
	struct sandbox
		*sandbox; /* if it is paused, it is woken, where its client has allowed that */
	uint16_t port;
	size_t server_max; /* connections to all sandboxes, of which a tenant gets half */
	const struct port_ops *ops;
	void *owner;
};

/* -EBUSY past a limit; -ESHUTDOWN if the sandbox stays paused. */
int port_open(const struct port_request *request, struct port_connection **out, struct error *err);
/* The owner hears no more. */
void port_close(struct port_connection *connection);
