/* What a rule applies to: hosts and ports, and the paths of requests. */
#pragma once

#include "base/error.h"
#include "policy/address.h"

#define PORTS_WEB 0 /* 80 and 443 */
#define PORTS_ANY (-1)

/* From the least specific to the most. */
enum host_kind {
	HOST_PUBLIC,
	HOST_RANGE,
	HOST_WILDCARD, /* any subdomain, but not the name itself */
	HOST_NAME,
};

struct host_pattern {
	enum host_kind kind;
	struct hostname name;
	struct ip_range range;
	int port;
};

/* HOST[:PORT], where HOST is a name, *.name, an address, a CIDR range or `public`; PORT may be *.
 * A URL without a path stands for its host and port. */
int host_pattern_parse(struct span text, int default_port, struct host_pattern *out,
                       struct error *err);
/* In a form that parses back to the same, given PORTS_WEB as the default. */
struct address_text host_pattern_format(const struct host_pattern *pattern);

bool host_pattern_has_port(const struct host_pattern *pattern, uint16_t port);
/* A range matches only a destination that is an address. `public` matches all; addresses are vetted
 * later. */
bool host_pattern_has_host(const struct host_pattern *pattern, const struct destination *to);
bool host_pattern_matches(const struct host_pattern *pattern, const struct destination *to);
/* Of two that match one destination, is the first the more specific? */
bool host_pattern_is_narrower(const struct host_pattern *a, const struct host_pattern *b);
/* Is every host of `inner` one of `outer`'s, whatever the ports? */
bool host_pattern_covers(const struct host_pattern *outer, const struct host_pattern *inner);

/*
 * A `*` stands for one segment, or at the end for all the rest. A path that a server might read as
 * another, through dot segments or escapes, matches nothing.
 */
bool path_pattern_matches(const char *pattern, struct span path);
