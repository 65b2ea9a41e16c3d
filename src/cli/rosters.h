/* The sandboxes of every server that uses a state folder. */
#pragma once

#include "base/json.h"

/* Adds sandbox/roster.h's rows, each with its "store". What could be read is added, even on
 * failure. */
int rosters_read(const char *state, json_t *rows, struct error *err);
/* As `hutch ls` does. */
int rosters_print(const json_t *rows, bool as_json, struct error *err);
