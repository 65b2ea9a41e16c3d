/* What every user of Jansson here needs. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"

#define AUTO_JSON CLEANUP(json_decrefp)
#define JSON_VALUES_MAX 50000

/* Parses an object, refusing duplicate keys. The error gives line, column and cause. */
int json_parse_object(struct span text, size_t flags, json_t **out, struct error *err);
/* A string from any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *json_text(struct span bytes);
struct span json_span(const json_t *string);
/* A member that is a string, or NULL. */
const char *json_get_string(const json_t *object, const char *key);
/* Adds any bytes as a JSON string in plain ASCII, each byte that is not as its own \u00NN. */
void json_add_quoted(struct buf *out, struct span bytes);
/* Adds the compact form, which has no line break. */
void json_add(struct buf *out, const json_t *value);
/* The same, with all that is not ASCII escaped. */
void json_add_ascii(struct buf *out, const json_t *value);
