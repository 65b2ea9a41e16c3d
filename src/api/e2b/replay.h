/* Idempotency-Key: a request that is sent again gets the first answer, and is not done again. */
#pragma once

#include "api/e2b/job.h"

/* Returns false if it has answered the job. Else the job may now have a `replay`. */
bool replay_begin(struct e2b_job *job, const json_t *body);
/* Both end the job's part in it, and accept NULL. After the second, the key can be used afresh. */
void replay_record(struct replay *replay, int status, struct span body);
void replay_forget(struct replay *replay);
void replay_forget_all(void);
