/* What the two directions of `hutch cp` share. */
#pragma once

#include "client/client.h"

#define COPY_DEPTH_MAX 100

struct copy {
	struct remote remote;
	uint64_t files, bytes, total_bytes;
	size_t failures;
};

/* Says so, and goes on with the rest. */
void copy_complain(struct copy *copy, const char *path, const struct error *err);
void copy_skip(const char *path, const char *what);
/* Of a path in the sandbox, following links. */
int copy_stat(const struct copy *copy, const char *path, json_t **entry, struct error *err);
bool entry_is(const json_t *entry, const char *type);
/* Prepares a request to /files. */
void copy_begin_transfer(struct copy *copy, struct transfer *transfer, const char *method,
                         const char *path);
/* Runs it, and counts it. */
int copy_run_transfer(struct copy *copy, struct transfer *transfer, struct error *err);

/* Each copies one source to exactly that target. "-" on the host is stdin or stdout. */
int copy_in(struct copy *copy, const char *source, const char *target, struct error *err);
int copy_out(struct copy *copy, const char *source, const char *target, struct error *err);
