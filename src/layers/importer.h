/* Runs the importer, which is a program of its own, so that `hutch` stays static and small. */
#pragma once

#include "layers/store.h"

/*
 * As `hutch template import NAME SOURCE`, with progress on stderr. `source` is taken as a registry
 * reference, never as a path. On failure the importer has printed why.
 */
int importer_run(const char *state_path, const char *name, const char *source, struct error *err);
