/*
 * One side of a connection: a socket, perhaps with TLS, and a buffer each way. It is watched by
 * edges, so it remembers what the socket is ready for until the kernel says otherwise.
 * It never blocks, even if another holder of the socket makes that blocking.
 */
#pragma once

#include <openssl/ssl.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/loop.h"

/* Reading stops, and senders should, when a buffer holds this much. */
#define SIDE_FULL (128 * KIB)

/* A zeroed one is closed. What is put in `out` waits until it is open and, with TLS, verified. */
struct side {
	struct watch watch;
	void (*stirred)(struct side *side);
	SSL *tls;
	struct buf in, out;
	bool readable, writable, peer_closing;
	bool drained; /* TLS has taken all that the socket had, since the last edge */
	bool ended;   /* nothing more will come in */
	bool broken;  /* nor can anything go out */
	bool shut, busy;
	unsigned tls_messages; /* of the handshake's kind, since the last edge */
	uint64_t bytes_in, bytes_out;
};

void side_open(struct side *side, int fd, void (*stirred)(struct side *side));
/* Closes the socket, but keeps what waits in `out`. */
void side_disconnect(struct side *side);
void side_close(struct side *side);
/* So that the peer sees a failure, not an end. */
void side_reset(struct side *side);

/* Takes over `tls`. */
void side_start_tls(struct side *side, SSL *tls);
/* 1 once it is complete, 0 until then, or a negative errno. */
int side_handshake(struct side *side, struct error *err);

/* Adds all three to `out`, but sends many bytes at once if it can. A flush is still due. */
void side_send(struct side *side, struct span before, struct span bytes, struct span after);
/* The same, as one of HTTP's chunks. Nothing is sent for no bytes. */
void side_send_chunk(struct side *side, struct span bytes);

/* These return whether anything changed. */
bool side_fill(struct side *side);
bool side_flush(struct side *side);
/* Once `out` is empty, says that nothing more will be sent. */
bool side_shut(struct side *side);
/* Looks at plain bytes without taking them. Returns as recv() does, with a negative errno. */
ssize_t side_peek(struct side *side, char *bytes, size_t size);
