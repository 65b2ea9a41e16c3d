/* An order, carried out as a list of steps. */
#pragma once

#include "base/error.h"
#include "base/span.h"

/* A step that returns this calls steps_go_on() later. */
#define STEP_PENDING 1

/* `fields` are the order's. */
typedef int step_fn(struct span fields, struct error *err);

/* The list ends with NULL. Answers the order after the last, or the first that fails. */
void steps_run(step_fn *const *steps, struct span fields);
/* `err` is NULL if the pending step has succeeded. */
void steps_go_on(const struct error *err);
/*
 * Does the work in a child, and returns STEP_PENDING. This is for whatever touches a share, which
 * needs our loop to answer, and for whatever is slow.
 */
int steps_in_child(step_fn *work, struct span fields, struct error *err);
