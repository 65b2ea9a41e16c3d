/* One HTTP request, with its redirects and its retries. */
#pragma once

#include "importer/source.h"
#include "policy/network.h"

enum plain_http {
	PLAIN_HTTP_NEVER,
	PLAIN_HTTP_LOOPBACK,
	PLAIN_HTTP_ANYWHERE,
};

struct transfer_client {
	void *curl; /* made when it is needed */
	enum plain_http plain_http;
	/* If set, this judges every request, but those to the operator's mirror, a HOST[:PORT]. */
	const struct network *network;
	const char *mirror;
};

struct transfer {
	const char *url;
	/* Each may be NULL. The first two go to the URL's own scheme, host and port, and no other.
	 */
	const char *authorization, *form, *accept;
	/* Gets the body of a success. After a break, it goes on from `delivered`. */
	struct sink *sink;
	uint64_t delivered;

	/* The answer. Only the URL's own origin can challenge. */
	long status;
	char *challenge;
	char type[MEDIA_TYPE_SIZE]; /* without parameters */
	struct buf refusal;         /* the start of the body of anything but a success */
};

/*
 * Any status that is final counts as success here. A server that does not speak TLS gives
 * -EPROTONOSUPPORT. Afterwards, even on failure, transfer_done() is due.
 */
int transfer_run(struct transfer_client *client, struct transfer *transfer, struct error *err);
void transfer_done(struct transfer *transfer);
#define AUTO_TRANSFER CLEANUP(transfer_done)

/* Closes its connections, as is due before a fork. It can be used again. */
void transfer_client_hang_up(struct transfer_client *client);
bool url_is_loopback(const char *url);
