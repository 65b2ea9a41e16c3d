/* Tries a template's start and ready commands, so that its build fails, and not each sandbox. */
#pragma once

#include "build/builder.h"
#include "layers/store.h"

/* What they write is thrown away, since they run again in every sandbox. -ECHILD if one fails. */
int rehearse_start(const struct build_request *request, const struct template_store *store,
                   const struct template_record *record, const struct strv *layer_paths,
                   struct error *err);
