/*
 * Finds a command's descendants where a supervisor cannot inherit them: an old gVisor has no
 * subreapers. It has no OOM killer either, so a command's oom_score_adj, which they all inherit, is
 * free to be its mark.
 */
#pragma once

/* For the agent: a mark that no process has. 0 if none is needed, or none is left. */
int kin_new_mark(void);
/* For a supervisor: returns once no other process has its mark. */
void kin_end(int mark);
