/* Runs the importer, which is a program of its own, so that `hutch` stays static and small. */
#pragma once

#include "base/json.h"
#include "layers/store.h"

/*
 * As `hutch template import NAME SOURCE`, with progress on stderr. `source` is taken as a registry
 * reference, never as a path. On failure the importer has printed why.
 */
int importer_run(const char *state_path, const char *name, const char *source, struct error *err);

/* Where an upload's files are in its one layer, so that none meets a sandbox's own /dev or /sys. */
#define UPLOAD_FOLDER "files"

/* An import that a server's client has chosen. */
struct client_import {
	/* An image in a registry, with the rules for reaching it, from network_to_json(). */
	const char *reference;
	json_t *network;
	const char *login; /* USER:PASSWORD, or NULL */
	/* Or, without a reference, a tar that was uploaded. */
	int upload_fd;
	uint64_t most_bytes;
};

/* Opens the result, which has no name, and so lasts only while it is open. */
int importer_fetch(const struct template_store *store, const struct client_import *import,
                   struct template_handle *out, struct error *err);

/*
 * The importer then reads its order as JSON on stdin, and the upload from this descriptor. On
 * stdout, a socket, it sends one answer, and with it the record's lock.
 */
#define IMPORTER_UPLOAD_FD 3
struct importer_answer {
	struct error err;
	char record_id[RECORD_ID_SIZE];
};
