/* The words of a Dockerfile: where they end, and what their quotes and variables come to. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* The kernel's own limit on one argument or variable. */
#define WORD_MAX (128 * KIB - 1)

bool words_is_space(char byte);
struct span words_trim(struct span text);
/* Takes all up to the next white space. False if nothing else is left. */
bool words_take_plain(struct span *in, struct span *out);
/* The same, but quoted and escaped spaces are part of the word. Quotes and escapes stay in it. */
bool words_take_quoted(struct span *in, char escape, struct span *out);

/*
 * Removes quotes and escapes, and replaces $NAME and ${NAME...} from a list of NAME=VALUE. The
 * result is one word, on the heap, whatever spaces it holds.
 */
int words_expand(const char *text, char escape, const struct strv *variables, char **out,
                 struct error *err);
