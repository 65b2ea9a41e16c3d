#include "gateway/redact.h"

#include "base/alloc.h"
#include "base/text.h"

#define VALUES_MAX 128
/* Anything shorter would blank out ordinary text. */
#define PATTERN_MIN 6
#define LENGTH_STEP 256
#define TOKEN_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=_.~%-"

static void add_pattern(struct redactions *redactions, struct span text)
{
	char *pattern = span_dup(text);

	for (const char *at = TOKEN_BYTES; *at; at++)
		redactions->in_word[(uint8_t)*at] = true;
	for (const char *at = pattern; *at; at++)
		redactions->in_word[(uint8_t)*at] = true;
	redactions->longest = MAX(redactions->longest, text.len);

	if (text.len >= PATTERN_MIN && !strv_has(&redactions->patterns, pattern))
		strv_push(&redactions->patterns, pattern);
	else
		free(pattern);
}

/* Within a longer text, a value's base64 depends on its offset. The digits at its ends do not
 * count. */
static void add_base64(struct redactions *redactions, struct span value, size_t offset)
{
	AUTO_BUF struct buf shifted = { 0 }, digits = { 0 };

	buf_add(&shifted, span_head(SPAN("  "), offset));
	buf_add(&shifted, value);
	text_add_base64(&digits, buf_span(&shifted));

	size_t first = (offset * 4 + 2) / 3, end = buf_len(&shifted) * 4 / 3;
	add_pattern(redactions, span_after(span_head(buf_span(&digits), end), first));
	for (char *at = digits.data; at < digits.data + digits.end; at++)
		*at = (char)(*at == '+' ? '-' : *at == '/' ? '_' : *at);
	add_pattern(redactions, span_after(span_head(buf_span(&digits), end), first));
}

static void add_forms(struct redactions *redactions, struct span value)
{
	AUTO_BUF struct buf in_url = { 0 }, in_json = { 0 };

	add_pattern(redactions, value);
	for (size_t offset = 0; offset < 3; offset++)
		add_base64(redactions, value, offset);
	text_add_percent(&in_url, value, "");
	add_pattern(redactions, buf_span(&in_url));
	for (const char *escaped = "\"\\"; escaped; escaped = escaped[2] ? NULL : "\"\\/") {
		buf_done(&in_json);
		for (size_t i = 0; i < value.len; i++)
			buf_format(&in_json, strchr(escaped, value.data[i]) ? "\\%c" : "%c",
			           value.data[i]);
		add_pattern(redactions, buf_span(&in_json));
	}
}

void redactions_add(struct redactions *redactions, const char *value)
{
	struct strv *values = &redactions->values;

	for (size_t i = 0; i < values->count; i++) {
		if (strcmp(values->items[i], value) != 0)
			continue;
		/* It is still in use, so it must be the last to be forgotten. */
		char *same = values->items[i];
		memmove(values->items + i, values->items + i + 1,
		        (values->count - i - 1) * sizeof(same));
		values->items[values->count - 1] = same;
		return;
	}
	strv_add(values, value);
	add_forms(redactions, span_of(value));
	if (values->count < 2 * (size_t)VALUES_MAX)
		return;

	struct redactions newest = { 0 };
	for (size_t i = VALUES_MAX; i < values->count; i++) {
		strv_add(&newest.values, values->items[i]);
		add_forms(&newest, span_of(values->items[i]));
	}
	redactions_done(redactions);
	*redactions = newest;
}

void redactions_done(struct redactions *redactions)
{
	strv_wipe(&redactions->values);
	strv_wipe(&redactions->patterns);
}

/*
 * How much of the end could be the start of a secret. The guest can see how much is held back, so
 * this must not depend on whether it is one: it could then be guessed a byte at a time.
 */
static size_t unfinished_word(const struct redactions *redactions, struct span text)
{
	size_t most =
		MIN(text.len, (redactions->longest + LENGTH_STEP - 1) / LENGTH_STEP * LENGTH_STEP);
	size_t len = 0;

	while (len < most && redactions->in_word[(uint8_t)text.data[text.len - len - 1]])
		len++;
	return len;
}

void redact(const struct redactions *redactions, struct buf *held, struct span bytes, bool is_last,
            struct buf *out)
{
	AUTO_BUF struct buf blanked = { 0 };
	bool was_holding = buf_len(held) > 0;

	if (was_holding)
		buf_add(held, bytes);
	struct span text = was_holding ? buf_span(held) : bytes;
	size_t ready = text.len - (is_last ? 0 : unfinished_word(redactions, text));

	/* In a copy, or a secret that lies within a longer one would hide that from the search. */
	for (size_t i = 0; ready > 0 && i < redactions->patterns.count; i++) {
		struct span pattern = span_of(redactions->patterns.items[i]);

		for (size_t from = 0, at;
		     (at = span_find(span_after(text, from), pattern)) != SIZE_MAX &&
		     from + at < ready;
		     from += at + pattern.len) {
			if (buf_len(&blanked) == 0)
				buf_add(&blanked, text);
			memset(blanked.data + from + at, '*', pattern.len);
		}
	}
	if (buf_len(&blanked) > 0)
		text = buf_span(&blanked);

	struct buf rest = { 0 };
	buf_add(out, span_head(text, ready));
	buf_add(&rest, span_after(text, ready));
	buf_done(held);
	*held = rest;
}
