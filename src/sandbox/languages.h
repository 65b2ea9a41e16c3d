/* The languages of the code interpreter, and how their kernels start. */
#pragma once

#include "base/error.h"
#include "base/span.h"

struct language {
	const char *name, *alias;
	const char *needs;       /* for "install ..." */
	const char *const *argv; /* NULL for Python, whose place the isolation level knows */
};

/* For where the level has found no Python. A client may have installed one since. */
extern const char *const language_python_on_path[];

/* By name or alias, in any case. NULL gives Python. */
int language_find(const char *name, const struct language **out, struct error *err);
/* A context's id is its language's name; for all but the default one, a '-' and more follow. */
const struct language *language_of_context(struct span id);
