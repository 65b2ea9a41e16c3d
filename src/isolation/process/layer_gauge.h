/* Keeps the disk limit for a run's layer on disk, where the kernel keeps none. */
#pragma once

#include "layers/store.h"

/* A zeroed one is ready. */
struct layer_gauge {
	/* If set, the layer is in its ids, and is walked by a process that can read all of them. */
	const struct template_store *store;
	uint64_t bytes;      /* that the layer can have at most, by now */
	uint64_t free_bytes; /* of its file system, at the last look */
	uint64_t next_walk_ms;
};

bool layer_gauge_is_full(struct layer_gauge *gauge, const char *layer, uint64_t limit);
