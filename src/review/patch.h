/* Changes as a unified diff in git's form, from the project as it is now to the guest's side. */
#pragma once

#include "review/printer.h"
#include "review/review.h"

#define PATCH_HELD_MAX (16 * KIB)

struct patch {
	struct review *review;
	struct printer *printer; /* without one, it only counts */
	bool as_text;            /* also files with a NUL in them */
	bool with_git_data;
	size_t added, removed; /* lines */
	size_t noted;          /* files that it could only mention, in a line that starts with # */
};

/* A rename is shown with its new name. */
void patch_add(struct patch *patch, const struct change *change);
/* All that is wanted. For a printer that holds its output, it stops once past PATCH_HELD_MAX. */
void patch_add_wanted(struct patch *patch);
