#include "base/span.h"

#include <strings.h>

#include "base/alloc.h"

bool span_equal(struct span a, struct span b)
{
	return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

bool span_is(struct span span, const char *text)
{
	return span_equal(span, span_of(text));
}

bool span_is_nocase(struct span span, const char *text)
{
	return span.len == strlen(text) &&
	       (span.len == 0 || strncasecmp(span.data, text, span.len) == 0);
}

bool span_equal_secret(struct span a, struct span b)
{
	volatile unsigned difference = 0;

	if (a.len != b.len)
		return false;
	for (size_t i = 0; i < a.len; i++)
		difference |= (uint8_t)a.data[i] ^ (uint8_t)b.data[i];
	return difference == 0;
}

size_t span_find(struct span span, struct span needle)
{
	const char *at = span.len ? memmem(span.data, span.len, needle.data, needle.len) : NULL;

	return at ? (size_t)(at - span.data) : SIZE_MAX;
}

bool span_has(struct span span, char byte)
{
	return span.len > 0 && memchr(span.data, byte, span.len) != NULL;
}

bool span_ends_with(struct span span, const char *suffix)
{
	size_t len = strlen(suffix);

	return span.len >= len && span_is(span_after(span, span.len - len), suffix);
}

struct span span_head(struct span span, size_t most)
{
	return (struct span){ span.data, MIN(span.len, most) };
}

struct span span_after(struct span span, size_t skipped)
{
	skipped = MIN(skipped, span.len);
	return skipped ? (struct span){ span.data + skipped, span.len - skipped } : span;
}

static bool is_blank(char byte)
{
	return byte == ' ' || byte == '\t';
}

struct span span_trim(struct span span)
{
	while (span.len > 0 && is_blank(span.data[0]))
		span = span_after(span, 1);
	while (span.len > 0 && is_blank(span.data[span.len - 1]))
		span.len--;
	return span;
}

bool span_take(struct span *in, size_t len, struct span *out)
{
	if (in->len < len)
		return false;
	*out = span_head(*in, len);
	*in = span_after(*in, len);
	return true;
}

static bool take_number(struct span *in, size_t width, uint64_t *out)
{
	struct span bytes;

	if (!span_take(in, width, &bytes))
		return false;
	*out = 0;
	for (size_t i = 0; i < width; i++)
		*out = *out << 8 | (uint8_t)bytes.data[i];
	return true;
}

bool span_take_u8(struct span *in, uint8_t *out)
{
	uint64_t value;

	if (!take_number(in, sizeof(*out), &value))
		return false;
	*out = (uint8_t)value;
	return true;
}

bool span_take_be16(struct span *in, uint16_t *out)
{
	uint64_t value;

	if (!take_number(in, sizeof(*out), &value))
		return false;
	*out = (uint16_t)value;
	return true;
}

bool span_take_counted(struct span *in, size_t width, struct span *out)
{
	struct span rest = *in;
	uint64_t len;

	if (!take_number(&rest, width, &len) || !span_take(&rest, len, out))
		return false;
	*in = rest;
	return true;
}

bool span_take_be32(struct span *in, uint32_t *out)
{
	uint64_t value;

	if (!take_number(in, sizeof(*out), &value))
		return false;
	*out = (uint32_t)value;
	return true;
}

bool span_take_be64(struct span *in, uint64_t *out)
{
	return take_number(in, sizeof(*out), out);
}

bool span_take_prefix(struct span *in, const char *prefix)
{
	size_t len = strlen(prefix);

	if (!span_is(span_head(*in, len), prefix))
		return false;
	*in = span_after(*in, len);
	return true;
}

bool span_take_until(struct span *in, char separator, struct span *out)
{
	size_t at = span_find(*in, (struct span){ &separator, 1 });

	if (at == SIZE_MAX)
		return false;
	*out = span_head(*in, at);
	*in = span_after(*in, at + 1);
	return true;
}

bool span_take_item(struct span *in, char separator, struct span *out)
{
	return in->len > 0 && (span_take_until(in, separator, out) || span_take(in, in->len, out));
}

bool span_to_u64(struct span span, uint64_t *out)
{
	uint64_t value = 0;

	if (span.len == 0)
		return false;
	for (size_t i = 0; i < span.len; i++) {
		unsigned digit = (unsigned)(span.data[i] - '0');

		if (digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
		    __builtin_add_overflow(value, digit, &value))
			return false;
	}
	*out = value;
	return true;
}

char *span_dup(struct span span)
{
	char *copy = xalloc(span.len + 1);

	if (span.len > 0)
		memcpy(copy, span.data, span.len);
	return copy;
}
