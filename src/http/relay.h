/*
 * Carries one request to a server that is not trusted, and its response back. Both heads are
 * written anew, and the server's connection is used once. So nothing that it sends, however framed,
 * can be taken for the response to another request.
 */
#pragma once

#include "http/server.h"

struct relay;

struct relay_plan {
	struct span host;       /* for the Host header */
	struct span asked_host; /* if that is a mask: the real one, for X-Forwarded-Host */
	bool is_secure;         /* for X-Forwarded-Proto */
	bool over_tls;          /* the server's certificate is not checked */
	/* Is this header of the request's to be kept from the server? */
	bool (*withholds)(void *owner, const struct http_header *header);
	/* The exchange is over, one way or another, and the relay is gone. */
	void (*ended)(void *owner);
	void *owner;
};

/* Takes over the socket and the exchange, whose body must have been paused since its head. */
struct relay *relay_start(struct http_exchange *exchange, int fd, const struct relay_plan *plan);
/* Frees it, without calling `ended`. Returns whether the exchange still waits for a response. */
bool relay_cancel(struct relay *relay);
