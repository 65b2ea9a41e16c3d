/* Writes a review's changes to the project. */
#pragma once

#include "review/review.h"

/*
 * Applies the changes that are chosen, settles them and saves the review, which must be locked and
 * assessed. One that the host gets in the way of even now is left with a snag.
 */
int review_apply(struct review *review, struct error *err);
