/*
 * The fields of E2B's network object that are about incoming traffic. They are kept in a sandbox's
 * rules, as {"ingress": {"private": true, "host": MASK, "https": [PORT...]}}.
 */
#pragma once

#include "base/json.h"

/* Each reads one field into `rules`. */
int ingress_read_public(json_t *value, json_t *rules, struct error *err);
int ingress_read_mask(json_t *value, json_t *rules, struct error *err);
int ingress_read_https(json_t *value, json_t *rules, struct error *err);
/* The reverse, added to `network`. From here on, `rules` may be NULL. */
void ingress_describe(json_t *rules, json_t *network);

/* Do its ports need the traffic token? */
bool ingress_is_private(json_t *rules);
bool ingress_has_tls(json_t *rules, uint16_t port);
/* The Host header that the port's server is to see, on the heap; or NULL. */
char *ingress_masked_host(json_t *rules, uint16_t port);
