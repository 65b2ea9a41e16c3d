#include "base/text.h"

#include <stdlib.h>
#include <sys/random.h>

static const char base64_digits[] =
	"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static size_t announced_width(uint8_t lead)
{
	if (lead < 0x80)
		return 1;
	if (lead < 0xc2 || lead > 0xf4)
		return 0;
	return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

/* The width of the first character, or 0 if it is not valid. */
static size_t decode_utf8(struct span text, uint32_t *point)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	uint8_t lead = (uint8_t)text.data[0];
	size_t width = announced_width(lead);

	*point = lead;
	if (width <= 1 || width > text.len)
		return width == 1;
	*point = lead & (0x7fU >> width);
	for (size_t i = 1; i < width; i++) {
		if (((uint8_t)text.data[i] & 0xc0) != 0x80)
			return 0;
		*point = *point << 6 | ((uint8_t)text.data[i] & 0x3f);
	}
	if (*point < least[width] || *point > 0x10ffff || (*point >= 0xd800 && *point < 0xe000))
		return 0;
	return width;
}

void text_add_utf8(struct buf *out, struct span text)
{
	while (text.len > 0) {
		size_t valid = 0, width;
		uint32_t point;

		while (valid < text.len && (width = decode_utf8(span_after(text, valid), &point)))
			valid += width;
		buf_add(out, span_head(text, valid));
		if (valid < text.len)
			buf_add(out, SPAN("\xef\xbf\xbd"));
		text = span_after(text, valid + 1);
	}
}

size_t text_unfinished_tail(struct span text)
{
	for (size_t tail = 1; tail <= MIN(text.len, 3); tail++) {
		uint8_t byte = (uint8_t)text.data[text.len - tail];

		if ((byte & 0xc0) != 0x80)
			return announced_width(byte) > tail ? tail : 0;
	}
	return 0;
}

static bool is_printable(uint32_t point)
{
	return point >= 0x20 && !(point >= 0x7f && point < 0xa0) &&
	       !(point >= 0x2028 && point <= 0x202e) && !(point >= 0x2066 && point <= 0x2069);
}

void text_add_escaped(struct buf *out, struct span text)
{
	while (text.len > 0) {
		uint32_t point;
		size_t width = decode_utf8(text, &point);

		if (width > 0 && is_printable(point)) {
			buf_add(out, span_head(text, width));
		} else {
			buf_format(out, "\\x%02x", (uint8_t)text.data[0]);
			width = 1;
		}
		text = span_after(text, width);
	}
}

void text_add_base64(struct buf *out, struct span bytes)
{
	size_t len = (bytes.len + 2) / 3 * 4;
	char *digits = buf_reserve(out, len);
	const uint8_t *in = (const uint8_t *)bytes.data;

	for (size_t i = 0, at = 0; i < bytes.len; i += 3, at += 4) {
		size_t left = bytes.len - i;
		uint32_t group = (uint32_t)in[i] << 16 | (left > 1 ? (uint32_t)in[i + 1] << 8 : 0) |
		                 (left > 2 ? in[i + 2] : 0);

		digits[at] = base64_digits[group >> 18];
		digits[at + 1] = base64_digits[group >> 12 & 63];
		digits[at + 2] = (char)(left > 1 ? base64_digits[group >> 6 & 63] : '=');
		digits[at + 3] = (char)(left > 2 ? base64_digits[group & 63] : '=');
	}
	buf_commit(out, len);
}

bool text_decode_base64(struct buf *out, struct span text)
{
	uint8_t values[256];
	uint32_t pending = 0, bits = 0;
	size_t len = 0;

	memset(values, 0xff, sizeof(values));
	for (uint8_t i = 0; i < 64; i++)
		values[(uint8_t)base64_digits[i]] = i;
	for (int i = 0; i < 2 && span_ends_with(text, "="); i++)
		text.len--;
	char *bytes = buf_reserve(out, text.len / 4 * 3 + 2);
	for (size_t i = 0; i < text.len; i++) {
		uint8_t value = values[(uint8_t)text.data[i]];

		if (value == 0xff)
			return false;
		pending = (pending & 0xff) << 6 | value;
		bits += 6;
		if (bits >= 8) {
			bits -= 8;
			bytes[len++] = (char)(pending >> bits);
		}
	}
	buf_commit(out, len);
	return bits < 6;
}

static int hex_value(uint8_t digit)
{
	if (digit >= '0' && digit <= '9')
		return digit - '0';
	digit |= 0x20;
	return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

bool text_decode_percent(struct buf *out, struct span text, bool plus_is_space)
{
	uint8_t byte, high, low;

	while (span_take_u8(&text, &byte)) {
		if (byte == '+' && plus_is_space) {
			byte = ' ';
		} else if (byte == '%') {
			if (!span_take_u8(&text, &high) || !span_take_u8(&text, &low) ||
			    hex_value(high) < 0 || hex_value(low) < 0)
				return false;
			byte = (uint8_t)(hex_value(high) * 16 + hex_value(low));
		}
		if (byte == '\0')
			return false;
		buf_add_u8(out, byte);
	}
	return true;
}

void text_add_percent(struct buf *out, struct span bytes, const char *kept)
{
	uint8_t byte;

	while (span_take_u8(&bytes, &byte)) {
		bool is_letter = (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';

		if (is_letter || (byte >= '0' && byte <= '9') ||
		    (byte && (strchr("-._~", byte) || strchr(kept, byte))))
			buf_add_u8(out, byte);
		else
			buf_format(out, "%%%02X", byte);
	}
}

void text_add_hex(struct buf *out, struct span bytes)
{
	uint8_t byte;

	while (span_take_u8(&bytes, &byte)) {
		buf_add_u8(out, (uint8_t)ALPHABET_HEX[byte >> 4]);
		buf_add_u8(out, (uint8_t)ALPHABET_HEX[byte & 15]);
	}
}

void text_random(char *out, size_t len, const char *alphabet)
{
	size_t choices = strlen(alphabet);

	/* Up to 256 bytes are never cut short. Without randomness no token can be trusted. */
	if (getrandom(out, len, 0) != (ssize_t)len)
		abort();
	for (size_t i = 0; i + 1 < len; i++)
		out[i] = alphabet[(uint8_t)out[i] % choices];
	out[len - 1] = '\0';
}

size_t text_distance(struct span a, struct span b)
{
	size_t row[64];

	if (a.len >= ARRAY_LEN(row) || b.len >= ARRAY_LEN(row))
		return SIZE_MAX;
	for (size_t j = 0; j < ARRAY_LEN(row); j++)
		row[j] = j;
	for (size_t i = 0; i < a.len; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= b.len; j++) {
			size_t replace = diagonal + ((a.data[i] | 0x20) != (b.data[j - 1] | 0x20));
			size_t add_or_drop = MIN(row[j], row[j - 1]) + 1;

			diagonal = row[j];
			row[j] = MIN(replace, add_or_drop);
		}
	}
	return row[b.len];
}
