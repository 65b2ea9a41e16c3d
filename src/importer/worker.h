/* Feeds one archive from its source to an unpacker. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "importer/source.h"
#include "importer/unpack/protocol.h"

struct worker_task {
	struct source *source;
	const struct blob *blob;
	struct unpack_order order;
	const char *program;
	int namespace_fd, tree_fd;
};

/* In memory that the worker shares with the importer. */
struct worker_outcome {
	_Atomic uint64_t fetched_bytes;
	struct unpack_report report;
};

/* Forks a worker, and returns its pid. The report is whole once that has exited with 0. */
pid_t worker_start(const struct worker_task *task, struct worker_outcome *outcome,
                   struct error *err);
