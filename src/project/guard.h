/*
 * Keeps a run from reading a project's credentials, and from leaving anything there that the host
 * would execute. What exists is covered by mounts. What does not cannot be, short of creating it,
 * so it is watched for, and renamed when it appears.
 */
#pragma once

#include "confine/view.h"
#include "policy/policy.h"

struct guard;

/* Adds the covers to a view that has the policy's paths already. The policy must outlive the
 * result. Afterwards, even on failure, guard_free() is due. */
int guard_new(const struct policy *policy, struct view *view, struct guard **out,
              struct error *err);
/* What keeps ordinary tools from tripping over the covers. */
void guard_add_env(const struct guard *guard, struct strv *env);
/*
 * Before any guest runs. Both descriptors are the sandbox's, and borrowed until guard_finish().
 * `failed` is called if something can no longer be guarded, and must end the sandbox.
 */
int guard_start(struct guard *guard, int proc_fd, int pidfd,
                void (*failed)(void *owner, const struct error *err), void *owner,
                struct error *err);
/* Once no guest is left: looks a last time, and gives {"path", "action", "message"} for each
 * finding. */
json_t *guard_finish(struct guard *guard);
/* Adds the real paths that a run with this folder writable would cover, or keep absent. */
void guard_list_protected(const char *folder, const char *home, struct strv *out);
/* Accepts NULL. */
void guard_free(struct guard *guard);
