/* Which requests from web pages are let in. */
#pragma once

#include "api/e2b/route.h"

/* Returns false if it has answered the job: with a refusal, or because it was a preflight. */
bool cors_admit(struct e2b_job *job, enum plane plane);
