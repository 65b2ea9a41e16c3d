/* From a source to a template in the store. */
#pragma once

#include "importer/unpack/protocol.h"
#include "layers/store.h"
#include "policy/policy.h"

struct import_request {
	const char *name, *source;
	const char *platform, *image; /* each may be NULL */
	enum level level;             /* the weakest for its sandboxes */
	bool plain_http, is_quiet;
	struct unpack_amount most;

	/* For a server's client. The result then gets no name, and is opened into `out`. */
	struct template_handle *out;
	const struct network *network; /* where the download may connect */
	const char *login;             /* USER:PASSWORD, or NULL */
	bool is_upload;                /* plain files, whatever they look like */
};

/* After a failure, the name points where it did, and what was added is left for collection. */
int import_template(const struct template_store *store, const struct import_request *request,
                    struct error *err);
