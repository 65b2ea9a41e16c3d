/*
 * Complete, synced copies of the guest's files, ready to be renamed into the project. They wait in
 * the review's own folder. Only if that is on another mount do they wait in the project.
 */
#pragma once

#include "review/review.h"

struct draft_name {
	char text[24];
};

/* Makes one for each chosen file and link. Returns the descriptor of their folder. */
int drafts_make(struct review *review, struct error *err);
struct draft_name draft_name(const struct review *review, const struct change *change);
/* Also those of an apply that was killed. */
void drafts_remove(const struct review *review);
/* Gives a new entry the owner of `model`, as far as we are allowed to. */
int draft_take_owner(struct place entry, const struct stat *model, bool replaces_model);
