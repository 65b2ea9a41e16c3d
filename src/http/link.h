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
#define LINK_FULL (128 * KIB)

/* A zeroed one is closed. What is put in `out` waits until it is open and, with TLS, verified. */
struct link {
	struct watch watch;
	void (*stirred)(struct link *link);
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

void link_open(struct link *link, int fd, void (*stirred)(struct link *link));
/* Closes the socket, but keeps what waits in `out`. */
void link_disconnect(struct link *link);
void link_close(struct link *link);
/* So that the peer sees a failure, not an end. */
void link_reset(struct link *link);

/* Takes over `tls`. */
void link_start_tls(struct link *link, SSL *tls);
/* 1 once it is complete, 0 until then, or a negative errno. */
int link_handshake(struct link *link, struct error *err);

/* Adds all three to `out`, but sends many bytes at once if it can. A flush is still due. */
void link_send(struct link *link, struct span before, struct span bytes, struct span after);
/* The same, as one of HTTP's chunks. Nothing is sent for no bytes. */
void link_send_chunk(struct link *link, struct span bytes);

/* These return whether anything changed. */
bool link_fill(struct link *link);
bool link_flush(struct link *link);
/* Once `out` is empty, says that nothing more will be sent. */
bool link_shut(struct link *link);
/* Looks at plain bytes without taking them. Returns as recv() does, with a negative errno. */
ssize_t link_peek(struct link *link, char *bytes, size_t size);
