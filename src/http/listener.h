/* A TCP address to listen on. */
#pragma once

#include "base/error.h"
#include "base/span.h"

struct listener {
	int fd;
	int twin_fd; /* on [::1], where *.localhost may lead first; or -1 */
	bool takes_localhost;
	bool on_loopback;
	uint16_t port;
	char authority[64]; /* HOST:PORT, for a client on this machine */
};

/* Takes [HOST:]PORT, where HOST is an IP address or localhost. Port 0 is any that is free. */
int listener_open(struct listener *out, const char *address, struct error *err);
/* Can a Host header only have been meant for this machine? A rebound name cannot pass. */
bool host_is_loopback(struct span host);
/* Do a Host header and HOST[:PORT] name the same host, whatever their ports? */
bool host_is_named(struct span host, const char *authority);
/* The HOST of HOST[:PORT], on the heap. */
char *authority_host(const char *authority);
