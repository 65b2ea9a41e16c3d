/* A subcommand's --help, taken apart. Man pages and completions are made from it, and cannot drift.
 */
#pragma once

#include "base/buf.h"

enum line_kind {
	LINE_USAGE,
	LINE_TEXT,
	LINE_HEADING,
	LINE_ENTRY, /* a flag or a verb, with what it means */
	LINE_MORE,  /* of that meaning */
	LINE_BLANK,
};

struct help_line {
	enum line_kind kind;
	struct span term, text;
	struct span name, value; /* the term's first word, and the rest */
};

/* Runs `hutch` with these words, of which the later may be NULL, and adds what it prints. */
bool hutch_says(const char *first, const char *second, const char *last, struct buf *out);
bool help_take_line(struct span *in, struct help_line *out);
