/* From a source to a template in the store. */
#pragma once

#include "importer/unpack/protocol.h"
#include "layers/store.h"

struct import_request {
	const char *name, *source;
	const char *platform, *image; /* each may be NULL */
	bool plain_http, is_quiet;
	struct unpack_amount most;
};

/* After a failure, the name points where it did, and what was added is left for collection. */
int import_template(const struct template_store *store, const struct import_request *request,
                    struct error *err);
