/* A sandbox's secrets and header rules, and how they go into its requests. */
#pragma once

#include "gateway/outgoing.h"
#include "gateway/redact.h"
#include "policy/database.h"
#include "policy/secret.h"

/* The strings borrow from the configuration. */
struct credential {
	const char *name, *placeholder, *value;
	const char *header, *query, *roots; /* may be NULL */
	struct host_pattern *hosts;
	size_t host_count;        /* 0 for a database */
	struct database database; /* parsed from the value */
};

struct header_rule {
	struct host_pattern host;
	json_t *headers; /* names and values; borrowed too */
	json_t *secrets; /* the names of the stored secrets in those values */
};

struct credentials {
	json_t *configuration;
	struct credential *items;
	size_t count;
	struct header_rule *rules;
	size_t rule_count;
	struct redactions redactions;
};

/* Replaces all but the redactions, which only grow. */
int credentials_configure(struct credentials *credentials, json_t *configuration,
                          struct error *err);
void credentials_done(struct credentials *credentials);

/* Is a secret bound to this host, on any port? Then no other credential may go to it. */
bool credentials_guard(const struct credentials *credentials, const struct destination *to);
/* The most specific, or NULL. */
const struct header_rule *credentials_header_rule(const struct credentials *credentials,
                                                  const struct destination *to);
bool credential_is_for(const struct credential *credential, const struct destination *to);
const struct credential *credentials_find(const struct credentials *credentials, const char *name,
                                          const struct destination *to);

/*
 * Puts the real values in place of the placeholders if the request is to go over verified TLS, and
 * applies the header rule. Fails, with the words for the guest, if the request must not go at all.
 */
int credentials_apply(const struct credentials *credentials, const struct destination *to,
                      bool over_tls, struct outgoing *request, struct error *err);
