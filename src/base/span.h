/* Borrowed bytes with a length. The `take` calls consume from the front, wholly or not at all. */
#pragma once

#include <string.h>

#include "base/macros.h"

struct span {
	const char *data;
	size_t len;
};

#define SPAN(literal) ((struct span){ "" literal, sizeof(literal) - 1 })
/* Arguments for "%.*s", cut so that outside text cannot crowd out the rest of a message. */
#define SPAN_SHOWN(span) (int)MIN((span).len, 200), ((span).data ? (span).data : "")

static inline struct span span_of(const char *text)
{
	return (struct span){ text, text ? strlen(text) : 0 };
}

bool span_equal(struct span a, struct span b);
bool span_is(struct span span, const char *text);
bool span_is_nocase(struct span span, const char *text);
/* Takes a time that does not depend on where the two differ. */
bool span_equal_secret(struct span a, struct span b);
bool span_has(struct span span, char byte);
bool span_ends_with(struct span span, const char *suffix);
/* The offset of the first match, or SIZE_MAX. */
size_t span_find(struct span span, struct span needle);
struct span span_head(struct span span, size_t most);
struct span span_after(struct span span, size_t skipped);
/* Without spaces and tabs at either end. */
struct span span_trim(struct span span);

bool span_take(struct span *in, size_t len, struct span *out);
bool span_take_u8(struct span *in, uint8_t *out);
bool span_take_be16(struct span *in, uint16_t *out);
/* Takes a big-endian length of `width` bytes, and then that many bytes. */
bool span_take_counted(struct span *in, size_t width, struct span *out);
bool span_take_be32(struct span *in, uint32_t *out);
bool span_take_be64(struct span *in, uint64_t *out);
bool span_take_prefix(struct span *in, const char *prefix);
/* Takes what precedes the separator, and the separator. False if there is none. */
bool span_take_until(struct span *in, char separator, struct span *out);
/* The same, but the rest of the input counts as a last item. False once the input is empty. */
bool span_take_item(struct span *in, char separator, struct span *out);

/* Decimal digits and nothing else, without overflow. */
bool span_to_u64(struct span span, uint64_t *out);
/* A terminated copy on the heap. */
char *span_dup(struct span span);
