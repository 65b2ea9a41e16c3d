/* What server.c, which reads, response.c, which writes, and splice.c share. */
#pragma once

#include "base/list.h"
#include "base/pump.h"
#include "http/server.h"
#include "http/side.h"

#define CONGESTED_ABOVE (256 * KIB)

enum reading {
	READING_HEAD,
	READING_BODY,
	READING_PAUSED, /* the request is whole, and the response is not */
	READING_TUNNEL,
	READING_NO_MORE,
};

enum writing {
	WRITING_NOTHING,
	WRITING_CHUNKS,
	WRITING_BYTES, /* up to `left`, which for HEAD is none */
	WRITING_DONE,
};

struct splice {
	struct watch watch; /* of the other socket, while it is in use */
	struct pump pump;
	bool is_inbound;
};

struct http_exchange {
	struct list member, idle_member, stalled_member;
	struct http_server *server;
	struct side side;
	struct splice splice;
	struct timer wakeup, deadline;
	struct buf extra_headers;
	struct http_parser parser;
	enum reading reading;
	enum writing writing;
	uint64_t left;
	const struct http_exchange_ops *ops;
	void *owner;
	bool body_paused, was_congested, head_begun;
	bool is_tunnel, output_ended;
};

/* Has the loop come back to it. */
void connection_wake(struct http_exchange *exchange);
/* The response is whole, or all of it that there will be. */
void connection_end_response(struct http_exchange *exchange);
/* Some of the body has come, so the client has time again for the rest. */
void connection_expect_body(struct http_exchange *exchange);

void splice_advance(struct http_exchange *exchange);
void splice_end(struct http_exchange *exchange);
