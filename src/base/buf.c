#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"

void buf_done(struct buf *buf)
{
	free(buf->data);
	*buf = (struct buf){ 0 };
}

struct span buf_span(const struct buf *buf)
{
	return buf->data ? (struct span){ buf->data + buf->start, buf_len(buf) } : SPAN("");
}

const char *buf_string(struct buf *buf)
{
	*buf_reserve(buf, 1) = '\0';
	return buf->data + buf->start;
}

char *buf_reserve(struct buf *buf, size_t len)
{
	size_t used = buf_len(buf);

	if (buf->data && buf->size - buf->end >= len)
		return buf->data + buf->end;
	if (buf->data && buf->start > 0) {
		memmove(buf->data, buf->data + buf->start, used);
		buf->start = 0;
		buf->end = used;
	}
	/* Spare room of half the contents keeps both growing and moving linear. */
	size_t wanted = MAX(used + used / 2 + len, 128);
	if (!buf->data || buf->size < wanted) {
		buf->data = xresize(buf->data, wanted, 1);
		buf->size = wanted;
	}
	return buf->data + buf->end;
}

void buf_commit(struct buf *buf, size_t len)
{
	buf->end += len;
}

void buf_consume(struct buf *buf, size_t len)
{
	buf->start += MIN(len, buf_len(buf));
	if (buf->start == buf->end)
		buf_done(buf);
}

void buf_add(struct buf *buf, struct span bytes)
{
	if (bytes.len == 0)
		return;
	memcpy(buf_reserve(buf, bytes.len), bytes.data, bytes.len);
	buf_commit(buf, bytes.len);
}

static void add_number(struct buf *buf, uint64_t value, size_t width)
{
	char *out = buf_reserve(buf, width);

	for (size_t i = 0; i < width; i++)
		out[i] = (char)(value >> (8 * (width - 1 - i)));
	buf_commit(buf, width);
}

void buf_add_u8(struct buf *buf, uint8_t value)
{
	add_number(buf, value, sizeof(value));
}

void buf_add_be16(struct buf *buf, uint16_t value)
{
	add_number(buf, value, sizeof(value));
}

void buf_add_be32(struct buf *buf, uint32_t value)
{
	add_number(buf, value, sizeof(value));
}

void buf_add_be64(struct buf *buf, uint64_t value)
{
	add_number(buf, value, sizeof(value));
}

void buf_format(struct buf *buf, const char *format, ...)
{
	for (size_t room = 128;;) {
		va_list args;

		va_start(args, format);
		int len = vsnprintf(buf_reserve(buf, room), room, format, args);
		va_end(args);
		if (len < 0)
			return;
		if ((size_t)len < room) {
			buf_commit(buf, (size_t)len);
			return;
		}
		room = (size_t)len + 1;
	}
}
