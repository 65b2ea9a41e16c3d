/* Who takes a step of an E2B recipe, and where, which only the layers beneath it can tell. */
#pragma once

#include "build/recipe/plan.h"

/* The action with its user and its path settled. It borrows the rest. A zeroed one is empty. */
struct session {
	struct action action;
};

/* -ESRCH if there is no such user. Afterwards, even on failure, session_done() is due. */
int session_open(struct session *session, const struct action *action,
                 const struct strv *layer_paths, struct error *err);
void session_done(struct session *session);
#define AUTO_SESSION CLEANUP(session_done)
