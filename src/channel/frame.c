#include "channel/frame.h"

bool field_take(struct span *in, uint8_t *tag, struct span *value)
{
	struct span rest = *in;
	uint32_t len;

	if (!span_take_u8(&rest, tag) || !span_take_be32(&rest, &len) ||
	    !span_take(&rest, len, value))
		return false;
	*in = rest;
	return true;
}

static bool fields_add_up(struct span fields)
{
	struct span value;
	uint8_t tag;

	while (field_take(&fields, &tag, &value))
		;
	return fields.len == 0;
}

int frame_take(struct span *in, size_t body_max, struct frame *out)
{
	struct span rest = *in;
	struct frame frame = { 0 };
	uint32_t len;

	if (!span_take_be32(&rest, &len))
		return -EAGAIN;
	if (len > body_max)
		return -EMSGSIZE;
	if (!span_take_be32(&rest, &frame.stream) || !span_take_u8(&rest, &frame.type) ||
	    !span_take_u8(&rest, &frame.fd_count) || !span_take(&rest, len, &frame.body))
		return -EAGAIN;
	if (!frame_is_data(frame.type) && frame.type != FRAME_CREDIT && !fields_add_up(frame.body))
		return -EPROTO;
	*in = rest;
	*out = frame;
	return 0;
}

void frame_add_head(struct buf *out, uint32_t stream, uint8_t type, size_t fd_count, size_t len)
{
	buf_add_be32(out, (uint32_t)len);
	buf_add_be32(out, stream);
	buf_add_u8(out, type);
	buf_add_u8(out, (uint8_t)fd_count);
}

void frame_add(struct buf *out, uint32_t stream, uint8_t type, size_t fd_count, struct span body)
{
	buf_reserve(out, 10 + body.len);
	frame_add_head(out, stream, type, fd_count, body.len);
	buf_add(out, body);
}

void field_add(struct buf *out, uint8_t tag, struct span value)
{
	buf_add_u8(out, tag);
	buf_add_be32(out, (uint32_t)value.len);
	buf_add(out, value);
}

void field_add_text(struct buf *out, uint8_t tag, const char *text)
{
	if (text)
		field_add(out, tag, span_of(text));
}

void field_add_number(struct buf *out, uint8_t tag, uint64_t value)
{
	buf_add_u8(out, tag);
	buf_add_be32(out, sizeof(value));
	buf_add_be64(out, value);
}

void field_add_list(struct buf *out, uint8_t tag, const struct strv *list)
{
	for (size_t i = 0; list && i < list->count; i++)
		field_add_text(out, tag, list->items[i]);
}

void field_add_error(struct buf *out, const struct error *err)
{
	field_add_number(out, FIELD_ERRNO, (uint64_t)-err->code);
	field_add_text(out, FIELD_MESSAGE, err->text);
}

bool field_find(struct span fields, uint8_t tag, struct span *out)
{
	struct span value;
	uint8_t found;

	while (field_take(&fields, &found, &value)) {
		if (found == tag) {
			*out = value;
			return true;
		}
	}
	return false;
}

uint64_t field_number(struct span fields, uint8_t tag, uint64_t fallback)
{
	struct span value;
	uint64_t number;

	return field_find(fields, tag, &value) && span_take_be64(&value, &number) ? number
	                                                                          : fallback;
}

char *field_text(struct span fields, uint8_t tag)
{
	struct span value;

	return field_find(fields, tag, &value) && !span_has(value, '\0') ? span_dup(value) : NULL;
}

bool field_list(struct span fields, uint8_t tag, struct strv *out)
{
	struct span value;
	uint8_t found;

	while (field_take(&fields, &found, &value)) {
		if (found != tag)
			continue;
		if (span_has(value, '\0'))
			return false;
		strv_push(out, span_dup(value));
	}
	return true;
}

int field_error(struct span fields, struct error *err)
{
	uint64_t code = field_number(fields, FIELD_ERRNO, 0);
	struct span message = SPAN("the sandbox gave no reason");

	if (code == 0)
		return 0;
	field_find(fields, FIELD_MESSAGE, &message);
	return error_set(err, code < 4096 ? -(int)code : -EIO, "%.*s",
	                 (int)MIN(message.len, sizeof(err->text)), message.data);
}
