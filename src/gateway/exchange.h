/*
 * HTTP through the gateway, one exchange at a time. requests.c decides what may go to the host, and
 * responses.c what comes back; http.c moves the bytes.
 */
#pragma once

#include <zlib.h>

#include "gateway/flow.h"

struct exchange {
	struct http_parser requests, responses;
	enum {
		REQUEST_AWAITED,
		REQUEST_HELD, /* until its body is whole, to be signed */
		REQUEST_IN_BODY,
		REQUEST_SENT,
	} request;
	enum {
		RESPONSE_UNASKED,
		RESPONSE_AWAITED,
		RESPONSE_IN_BODY,
		RESPONSE_TUNNEL, /* a WebSocket */
	} response;
	uint64_t request_left, response_left; /* of a body with a length */
	struct outgoing outgoing;
	struct buf held_body;
	bool wants_websocket, is_last, injections_audited;

	bool redacts, sends_chunks, body_is_whole;
	struct buf unredacted;
	z_stream *inflater;
	struct buf compressed;
	uint64_t sent_before, received_before; /* the link's counts as this exchange began */
};

/* Each returns STEP_AGAIN if it did something, and may have replaced the flow's step. */
enum step requests_advance(struct flow *flow, struct exchange *exchange);
enum step responses_advance(struct flow *flow, struct exchange *exchange);
/* Audits the exchange that is under way, if one is, and makes ready for the next. */
void exchange_conclude(struct flow *flow, struct exchange *exchange);
void exchange_drop_held_body(struct flow *flow, struct exchange *exchange);

/*
 * Moves what has arrived of a message's body from `in` to `out`, without its framing. 0 at its end,
 * else -EAGAIN or -EBADMSG.
 */
int body_take(struct http_parser *parser, uint64_t *left, struct buf *in, struct buf *out,
              struct error *err);
void body_add_chunk(struct buf *out, struct span bytes);
#define LAST_CHUNK SPAN("0\r\n\r\n")
