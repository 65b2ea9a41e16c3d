/* The fields and parameters that several routes of a sandbox's lifecycle take. */
#pragma once

#include "base/json.h"

/* Refuses any field but these, which end with NULL. One that is null counts as absent. */
int e2b_allow_fields(json_t *body, const char *const *names, struct error *err);
#define E2B_ALLOW_FIELDS(body, err, ...)                                                           \
	e2b_allow_fields(body, (const char *const[]){ __VA_ARGS__, NULL }, err)
/* The same for a query's parameters. */
int e2b_allow_parameters(struct span query, const char *const *names, struct error *err);
#define E2B_ALLOW_PARAMETERS(query, err, ...)                                                      \
	e2b_allow_parameters(query, (const char *const[]){ __VA_ARGS__, NULL }, err)

/* Each of these leaves `out` alone if there is no such field or parameter. */
int e2b_read_flag(json_t *body, const char *name, bool *out, struct error *err);
/* A whole number in the range, which is then multiplied by `unit`. */
int e2b_read_number(json_t *body, const char *name, uint64_t least, uint64_t most, uint64_t unit,
                    uint64_t *out, struct error *err);
int e2b_read_seconds(json_t *body, const char *name, uint64_t *out_ms, struct error *err);
int e2b_read_retention(json_t *body, uint64_t *out_ms, struct error *err);
int e2b_query_number(struct span query, const char *name, uint64_t least, uint64_t most,
                     uint64_t *out, struct error *err);
/* On the heap. */
int e2b_query_text(struct span query, const char *name, char **out, struct error *err);

/* `timeout`, for a new sandbox. Many SDKs send their default as if it had been asked for. */
int e2b_read_first_lifetime(json_t *body, uint64_t ceiling_ms, uint64_t *out_ms, struct error *err);

#define E2B_DEFAULT_TIMEOUT_MS 300000
