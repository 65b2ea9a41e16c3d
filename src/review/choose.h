/* From the changes that the user wants, to those that can be applied together. */
#pragma once

#include "review/changes.h"

/*
 * Marks as wanted what lies within a plain path, or "" for all. With `named_only`, a change that
 * needs care must be singled out by it. False if no change lies there.
 */
bool choose_path(struct change_list *changes, const char *path, bool named_only);
/* Adds the rest of each rename and repository that is wanted in part. */
void choose_wholes(struct change_list *changes);
/*
 * Sets `chosen` on what is wanted and has no snag, with the folders that it needs. A wanted change
 * that is not chosen gets a snag, unless it is only a folder that waits for its entries.
 */
void choose_applicable(struct change_list *changes, bool force);
/* Settles what is wanted, with whatever makes no sense without it. */
void choose_to_drop(struct change_list *changes);
