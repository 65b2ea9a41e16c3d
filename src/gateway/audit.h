/* What the gateway tells the host: audit lines, refusals to explain, and destinations to learn. */
#pragma once

#include "gateway/guest.h"

struct flow;

void audit_configure(bool audits, bool learns);
/* Lines are sent in batches. This sends the last, or returns false if the host has no room yet. */
bool audit_finish(struct guest *guest);

/* With neither a rule nor another ground, it was denied. */
void audit_lookup(struct guest *guest, const struct hostname *name, unsigned type,
                  const struct allow_rule *rule, const char *granted_by);
/* Once it has ended. */
void audit_connection(const struct flow *flow);
/* `refusal` is NULL if it was let through. The query is left out, as it may hold credentials. */
void audit_request(const struct flow *flow, const struct http_request *request, int status,
                   const char *refusal, uint64_t sent, uint64_t received);
void audit_injection(const struct flow *flow, const char *secret_name);
void audit_limit(struct guest *guest, const struct destination *to, const char *limit,
                 uint64_t value);

/* Each is said once. A port of 0 means that only a lookup was seen. */
void report_blocked(struct guest *guest, const struct destination *to, const char *reason,
                    bool flag_would_allow);
void report_reached(struct guest *guest, const struct destination *to);
