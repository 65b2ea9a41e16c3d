/* One connection through a client's SOCKS5 proxy (RFC 1928, and 1929 for the login). */
#pragma once

#include "base/error.h"
#include "policy/socks_proxy.h"

struct socks;

struct socks_request {
	const struct socks_proxy *proxy;
	const struct destination *to;
	/* From the loop, when one of the answers below may have changed. It must not free anything.
	 */
	void (*stirred)(void *owner);
	void *owner;
};

/* Takes over a socket that is connected to the proxy. Keeps nothing of the request's. */
struct socks *socks_start(int fd, const struct socks_request *request);
/* Accepts NULL. */
void socks_free(struct socks *socks);
/*
 * A socket that stands for the destination, which the caller takes over but must keep open as long
 * as `socks`; -EAGAIN until there is one, or another failure.
 */
int socks_take_socket(struct socks *socks, struct error *err);
/* Is something that was written to that socket still on its way? Accepts NULL. */
bool socks_has_unsent(const struct socks *socks);

/* Consumes the proxy's whole reply to CONNECT, or nothing: 0, -EAGAIN, or why it failed. */
int socks_take_reply(struct span *in, struct error *err);
