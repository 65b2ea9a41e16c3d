/* Reads the sources of a COPY: from the context on the host, or from a stage in its sandbox. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "base/strv.h"

struct pack_origin {
	/* Links are resolved as if this were the root, so nothing outside it is ever read. */
	int root_fd;
	const struct strv *ignored; /* patterns from ignore_parse() */
	/* A stage's owners are kept, and what its sandbox adds is left out. */
	bool is_stage;
	/* It holds just what a client found for one source, and a link stays a link. */
	bool is_upload;
};

struct pack_sink {
	/* `is_time` marks the bytes that may change while the files count as the same. */
	int (*put)(void *owner, struct span bytes, bool is_time, struct error *err);
	void *owner;
	/* If set, this hears of each entry's file, and no contents are read or put. */
	void (*survey)(void *owner, const struct stat *st);
	bool refuses_archives; /* among the sources themselves, as ADD would unpack them */
};

/* The same files give the same bytes, in the form of entry.h. */
int pack(const struct pack_origin *origin, const struct strv *sources, const struct pack_sink *sink,
         struct error *err);
