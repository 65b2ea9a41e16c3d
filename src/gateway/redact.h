/*
 * Blanks secrets out of what a host sends back. It is a backstop against a host that echoes, not a
 * wall: one that transforms a secret in some other way gets it through.
 */
#pragma once

#include "base/buf.h"
#include "base/strv.h"

/* The forms that each secret may come back in. A zeroed one has none. */
struct redactions {
	struct strv values, patterns;
	size_t longest;
	bool in_word[256]; /* the bytes that a pattern could hold */
};

/* Earlier values of a secret that is refreshed are kept too, at least the last 128 in all. */
void redactions_add(struct redactions *redactions, const char *value);
void redactions_done(struct redactions *redactions);

/*
 * Adds `bytes` to `out`, each secret replaced by as many asterisks. A last word that may not be
 * over waits in `held`, unless this is the last piece. A line that has ended is never delayed.
 */
void redact(const struct redactions *redactions, struct buf *held, struct span bytes, bool is_last,
            struct buf *out);
