/* Holds a review's changes against the project as it is now. */
#pragma once

#include "review/review.h"

/* Sets each change's care, repository, snag, `host` and `settled`. It writes nothing. */
void review_assess(struct review *review);
/* Is the host's file still the one that it was? */
bool assess_is_unchanged(const struct node *then, const struct node *now);
const char *snag_explain(enum snag snag);
/* May --force override it? */
bool snag_yields(enum snag snag);
