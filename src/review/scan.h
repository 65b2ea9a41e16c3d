/* Reads a run's changes from its overlay. */
#pragma once

#include "review/review.h"

/* Fills the review's changes. It looks only at those paths of the project that the guest touched.
 */
int scan_layer(struct review *review, struct error *err);
/* Numbers the files that were moved and not changed. The changes must be linked again afterwards.
 */
void renames_find(struct review *review);
