/* The programs on the caller's PATH that lie outside the system's folders. */
#pragma once

#include "base/strv.h"

struct toolchains {
	struct strv shown;  /* paths to show, read-only; none lies within another */
	struct strv masked; /* files beneath those, which may hold credentials */
	struct strv env;    /* variables that they need in order to find themselves */
};

/*
 * Finds what each folder on PATH needs in order to run: never the whole of a tool's own folder, but
 * the parts of it that hold programs and libraries.
 */
void toolchains_find(struct toolchains *out, const struct strv *env, const char *home);
void toolchains_done(struct toolchains *toolchains);
