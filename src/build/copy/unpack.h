/*
 * Writes the files of a COPY. This follows the image's links, as /bin -> usr/bin requires, so it
 * must only ever run inside a sandbox.
 */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

struct unpack_options {
	const char *dest; /* absolute; it is a folder if it ends in /, or already is one */
	enum {
		OWNER_AS_PACKED,
		OWNER_GIVEN,
		OWNER_UNCHANGED, /* there is only one id */
	} owner;
	uid_t uid;
	gid_t gid;
	int mode; /* or -1 */
};

/* Sets the owner from USER[:GROUP], with names as the image has them. */
int unpack_set_owner(struct unpack_options *options, const char *text, struct error *err);
/* Makes a folder and its parents, where they are missing. */
int unpack_folder(const struct unpack_options *options, const char *path, struct error *err);
int unpack(const struct unpack_options *options, FILE *in, struct error *err);
