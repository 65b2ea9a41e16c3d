/* Runs the importer, which is a program of its own, so that `hutch` stays static and small. */
#pragma once

#include "layers/store.h"

/*
 * As `hutch template import NAME SOURCE`, with progress on stderr. `source` is taken as a registry
 * reference, never as a path. On failure the importer has printed why.
 */
int importer_run(const char *state_path, const char *name, const char *source, struct error *err);
/*
 * Opens the store, creating it if need be, and the template `name`. If there is none, and the name
 * has a tag, a digest or a slash (as python:3.12), it is first imported from its registry. A bare
 * word gives -ENOENT, so that a slip of the hand downloads nothing.
 */
int template_open_or_import(struct template_store *store, const char *state_path, const char *name,
                            struct template_handle *out, struct error *err);
