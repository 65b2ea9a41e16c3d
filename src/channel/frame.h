/*
 * The wire format. A frame is a 32-bit length, a 32-bit stream, a type, a count of descriptors and
 * a body. A body that is not raw bytes is a list of fields: a tag, a 32-bit length and a value.
 * Numbers are big-endian.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/socket.h"
#include "base/strv.h"
#include "channel/protocol.h"

/* A request holds a command line and its environment. All else is small. */
#define FRAME_REQUEST_MAX (4 * MIB)
#define FRAME_BODY_MAX (64 * KIB)

struct frame {
	uint32_t stream;
	uint8_t type, fd_count;
	struct span body;
	struct fds fds; /* filled in by the channel, which closes those not taken */
};

static inline bool frame_is_data(uint8_t type)
{
	return type >= FRAME_DATA && type < FRAME_SPAWN;
}

static inline bool frame_is_request(uint8_t type)
{
	return type >= FRAME_SPAWN;
}

/*
 * Consumes one whole frame or nothing: -EAGAIN, -EMSGSIZE, or -EPROTO for fields that do not add
 * up. The body borrows from the input.
 */
int frame_take(struct span *in, size_t body_max, struct frame *out);
void frame_add(struct buf *out, uint32_t stream, uint8_t type, size_t fd_count, struct span body);
/* The same without the body, which the caller sends after it. */
void frame_add_head(struct buf *out, uint32_t stream, uint8_t type, size_t fd_count, size_t len);

void field_add(struct buf *out, uint8_t tag, struct span value);
/* Adds nothing for NULL. */
void field_add_text(struct buf *out, uint8_t tag, const char *text);
void field_add_number(struct buf *out, uint8_t tag, uint64_t value);
void field_add_list(struct buf *out, uint8_t tag, const struct strv *list);
void field_add_error(struct buf *out, const struct error *err);

/* Consumes one whole field or nothing. */
bool field_take(struct span *in, uint8_t *tag, struct span *value);
bool field_find(struct span fields, uint8_t tag, struct span *out);
uint64_t field_number(struct span fields, uint8_t tag, uint64_t fallback);
/* A copy on the heap; NULL if the field is absent or holds a NUL. */
char *field_text(struct span fields, uint8_t tag);
/* Adds every field of a tag. False if one holds a NUL. */
bool field_list(struct span fields, uint8_t tag, struct strv *out);
/* Returns the code of the error that the fields report, or 0 if they report none. */
int field_error(struct span fields, struct error *err);
