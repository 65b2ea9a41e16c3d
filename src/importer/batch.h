/* Unpacks several archives at once, each into a draft of its own. */
#pragma once

#include "importer/progress.h"
#include "importer/worker.h"
#include "layers/store.h"

struct batch_job {
	const struct blob *blob; /* NULL if there is nothing to do */
	/* Due for layer_draft_done(), even after a failure. */
	struct layer_draft draft;
	struct unpack_report report;
	pid_t pid;
};

struct batch {
	const struct template_store *store;
	struct source *source;
	bool is_whole, is_for_client;
	struct unpack_amount most; /* of all jobs together */
	struct progress *progress;
	struct batch_job *jobs;
	size_t count;
	const struct batch_job *failed;
};

/* Stops at the first failure, and at SIGINT, SIGTERM or SIGHUP, which give -EINTR. */
int batch_run(struct batch *batch, struct error *err);
