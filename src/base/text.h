/* Encodings: UTF-8, base64, hexadecimal, and escapes for a terminal. */
#pragma once

#include "base/buf.h"

/* Adds text as valid UTF-8, with U+FFFD in place of each byte that is not. */
void text_add_utf8(struct buf *out, struct span text);
/* How many bytes at the end begin a character that more input could complete. */
size_t text_unfinished_tail(struct span text);
/* Adds text with control characters, bad UTF-8 and direction overrides shown as \xNN. */
void text_add_escaped(struct buf *out, struct span text);

void text_add_base64(struct buf *out, struct span bytes);
bool text_decode_base64(struct buf *out, struct span text);
/* Decodes %NN. False on a malformed escape or a NUL. */
bool text_decode_percent(struct buf *out, struct span text, bool plus_is_space);
/* Writes as %NN all but letters, digits, "-._~" and the bytes in `kept`. */
void text_add_percent(struct buf *out, struct span bytes, const char *kept);
void text_add_hex(struct buf *out, struct span bytes);

/* Fills `out` with len - 1 unguessable characters of an alphabet, and a NUL. */
void text_random(char *out, size_t len, const char *alphabet);
#define ALPHABET_HEX "0123456789abcdef"
#define ALPHABET_ID "abcdefghijklmnopqrstuvwxyz234567"

/* The number of single-character edits between two short words, for "did you mean". */
size_t text_distance(struct span a, struct span b);
