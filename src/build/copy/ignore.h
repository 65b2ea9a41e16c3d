/* The wildcards of COPY, and the patterns of .dockerignore. Nothing here does I/O. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

bool wildcard_is_in(struct span text);
/* Has it no open [ and no \ at its end? */
bool wildcard_is_valid(struct span pattern);
/* For one name: *, ?, [a-z], [^a-z] and \. */
bool wildcard_match(struct span pattern, struct span name);

/* Adds the patterns of a file, which messages call `name`. An exception keeps its "!". */
int ignore_parse(struct span text, const char *name, struct strv *patterns, struct error *err);
/* `path` is plain, and relative to the context. The last pattern that matches decides. */
bool ignore_matches(const struct strv *patterns, const char *path);
/* Could an exception bring back something beneath an ignored folder? */
bool ignore_may_except(const struct strv *patterns, const char *folder);
