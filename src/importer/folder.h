/* A root file system in a folder, read as a tar so that it takes the same way as all others. */
#pragma once

#include "importer/source.h"
#include "layers/store.h"

struct folder_source {
	struct source source;
	const char *path;
	const struct template_store *store;
};

struct folder_source folder_source_of(const char *path, const struct template_store *store);
