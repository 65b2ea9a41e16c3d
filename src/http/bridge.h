/* Makes a TLS connection look like a plain socket. Callbacks come only from the event loop. */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"

struct bridge;

struct bridge_ops {
	/* The handshake is done. The socket is borrowed, and the bridge must not be freed here. */
	void (*opened)(void *owner, int fd);
	/* The owner must free the bridge. */
	void (*ended)(void *owner, const struct error *err);
};

/* Takes over the socket, which may be still connecting, and `tls`, which may be NULL to fail. */
struct bridge *bridge_new(int fd, SSL *tls, const struct bridge_ops *ops, void *owner);
/* Accepts NULL. */
void bridge_free(struct bridge *bridge);
