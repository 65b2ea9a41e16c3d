/* What tells one machine from another, and so must be new in a copy. */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

struct identity_file {
	const char *path;
	size_t digits;
	mode_t mode;
	bool is_made; /* even where there was none */
};

/* Ended by one with no path. */
extern const struct identity_file identity_files[];

/* Each is a line of random digits, on the heap. */
char *identity_new_text(size_t digits);
char *identity_new_boot_id(void);
