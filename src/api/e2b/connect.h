/* The Connect protocol's framing and errors, with its JSON codec. */
#pragma once

#include "base/json.h"

#define CONNECT_STREAM_TYPE "application/connect+json"

/* Consumes one whole message or nothing: -EAGAIN, -E2BIG or -EBADMSG. It borrows from the input. */
int connect_take(struct span *in, size_t most, struct span *message, struct error *err);
/* The one message in the body of a call whose response is a stream. */
int connect_unwrap(struct span body, struct span *message, struct error *err);
void connect_add_message(struct buf *out, struct span json);
/* Takes over `error`, which is NULL for success. */
void connect_add_end(struct buf *out, json_t *error);
/* The error whose code is the nearest to an HTTP status. */
json_t *connect_error(int status, const char *message);
