/* The changes that need a decision of their own, and those that belong to a git repository. */
#pragma once

#include "review/review.h"

/* The length of a path up to the end of its first ".git", or 0. */
size_t git_folder_len(const char *path);
/* Is it a loose object or a pack, or one of their folders? */
bool git_is_object(const char *path);
/* Sets each change's `care` and `repository`. */
void care_find(struct review *review);
/* Does a path that the user gave single out this change, which needs care? */
bool care_is_named(const struct change *change, const char *named);
const char *care_explain(enum care care);
