/* A template's start and ready commands, which run before anyone else may use a new sandbox. */
#pragma once

#include "sandbox/sandbox.h"

struct startup;

/* `err` is NULL once the sandbox is ready. The startup may be freed in here. */
typedef void startup_done_fn(struct sandbox *sandbox, const struct error *err);

/* NULL if the template has neither command. */
struct startup *startup_new(const struct template_record *record);
/*
 * The agent must have answered. The start command lives on, as any other in the background. It
 * keeps its own deadline: READY_WITHIN_MS, or the sandbox's lifetime if that is shorter.
 */
void startup_run(struct startup *startup, struct sandbox *sandbox, startup_done_fn *done);
/* Accepts NULL. `done` is not called afterwards. */
void startup_free(struct startup *startup);
