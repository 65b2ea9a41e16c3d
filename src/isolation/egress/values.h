/* The values of a policy's secrets, read from their sources and kept fresh. */
#pragma once

#include "policy/policy.h"

struct secret_values;

/*
 * `changed` is called from the loop after a value has. `placeholders`, if set, maps names to those
 * that are in use, and gains the new ones.
 */
int secret_values_new(const struct policy *policy, json_t *placeholders,
                      void (*changed)(void *owner), void *owner, struct secret_values **out,
                      struct error *err);
/* Accepts NULL. */
void secret_values_free(struct secret_values *values);
/* For the gateway. */
json_t *secret_values_to_json(const struct secret_values *values);
/* What a guest gets instead. */
void secret_values_add_placeholders(const struct secret_values *values, struct strv *env);
/* Adds HOST:PORT, as guests know it, for each that is a login to a database. */
void secret_values_list_databases(const struct secret_values *values, struct strv *out);
