/* A growing queue of bytes. A zeroed one is empty. Whoever fills it enforces its cap. */
#pragma once

#include "base/span.h"

struct buf {
	char *data;
	size_t start, end, size;
};

/* Frees the memory, and leaves the buffer empty and usable. */
void buf_done(struct buf *buf);
#define AUTO_BUF CLEANUP(buf_done)

static inline size_t buf_len(const struct buf *buf)
{
	return buf->end - buf->start;
}

/* The contents, until the buffer next changes. */
struct span buf_span(const struct buf *buf);
/* The same, with a terminating NUL. */
const char *buf_string(struct buf *buf);

void buf_add(struct buf *buf, struct span bytes);
void buf_add_u8(struct buf *buf, uint8_t value);
void buf_add_be16(struct buf *buf, uint16_t value);
void buf_add_be32(struct buf *buf, uint32_t value);
void buf_add_be64(struct buf *buf, uint64_t value);
void buf_format(struct buf *buf, const char *format, ...) PRINTF(2);

/* Room for `len` more bytes; buf_commit() says how many of them were filled. */
char *buf_reserve(struct buf *buf, size_t len);
void buf_commit(struct buf *buf, size_t len);
/* Drops bytes from the front. An emptied buffer holds no memory, so idle ones cost nothing. */
void buf_consume(struct buf *buf, size_t len);
