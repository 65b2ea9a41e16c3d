/* Where a sandbox's connections may go. These decisions are pure; the gateway acts on them. */
#pragma once

#include "base/json.h"
#include "base/strv.h"
#include "policy/pattern.h"

#define NETWORK_RULES_MAX 1024
#define HOST_PORTS_MAX 32
/* As JSON, with their secrets. */
#define CLIENT_RULES_MAX (64 * KIB)
#define RULE_HEADERS_MAX 32
#define REFUSED_BY_CLIENT "denied by the sandbox's own network rules"

struct allow_rule {
	struct host_pattern host;
	struct strv methods, paths; /* empty means any */
	uint64_t max_sent;          /* bytes, over a sandbox's life; or UNLIMITED */
	char *origin;               /* the preset or secret that it comes from, or NULL */
};

struct name_mapping {
	struct hostname name;
	struct ip ip;
};

/* The operator's rules. */
struct network {
	struct allow_rule *rules;
	size_t rule_count;
	struct name_mapping *mappings;
	size_t mapping_count;
	uint16_t host_ports[HOST_PORTS_MAX];
	size_t host_port_count;
	struct ip_range *inner; /* a cluster's own, which count as private however they look */
	size_t inner_count;
};

/* A client's rules, which can only narrow the operator's. What both lists match is allowed. */
struct client_rules {
	struct host_pattern *allowed, *denied;
	size_t allowed_count, denied_count;
};

struct verdict {
	const struct allow_rule *rule; /* the most specific that allows it; NULL if refused */
	const struct allow_rule *cap;  /* the one with the least max_sent, if any has one */
	bool narrowed;                 /* each request must pass network_permits_request() */
	const char *refusal;           /* why not, in words */
	bool operator_can_allow;       /* with --allow and the destination */
};

void network_done(struct network *network);
/* A host pattern or a preset. */
int network_allow(struct network *network, struct span text, const char *origin, struct error *err);
/* {"host", "methods", "paths", "max-sent"} */
int network_allow_json(struct network *network, json_t *object, struct error *err);
void network_allow_nothing(struct network *network);
/* NAME=ADDRESS */
int network_map_name(struct network *network, struct span text, struct error *err);
int network_open_host_port(struct network *network, struct span text, struct error *err);

bool network_is_closed(const struct network *network);
bool network_narrows_any(const struct network *network);
const struct ip *network_find_mapping(const struct network *network, const struct hostname *name);
bool network_has_host_port(const struct network *network, uint16_t port);

/* The decision that is made before any lookup. `client` may be NULL. */
struct verdict network_judge(const struct network *network, const struct client_rules *client,
                             const struct destination *to);
/* A rule under which this name could be connected to on some port. If NULL, it is not looked up. */
const struct allow_rule *network_rule_for_name(const struct network *network,
                                               const struct client_rules *client,
                                               const struct hostname *name);
/*
 * The decision on an address that an allowed destination led to: NULL, or what kind of address it
 * is. `is_own` says that it is one of this machine's.
 */
const char *network_refuse_address(const struct network *network, const struct client_rules *client,
                                   const struct destination *to, const struct ip *ip, bool is_own);
bool network_permits_request(const struct network *network, const struct destination *to,
                             const char *method, struct span path);
/* Is a client's request for these hosts within what the operator allows? */
bool network_covers(const struct network *network, const struct host_pattern *hosts);

/* For the gateway, which reads it back with network_from_json(). That also takes "inner". */
json_t *network_to_json(const struct network *network);
int network_from_json(struct network *network, json_t *object, struct error *err);
/* {"allow": [...], "deny": [...]} */
int client_rules_from_json(struct client_rules *rules, json_t *object, struct error *err);
void client_rules_done(struct client_rules *rules);
/* May a client's rule set these headers, an object of names and values, on requests to one host? */
int client_headers_check(json_t *headers, struct error *err);
