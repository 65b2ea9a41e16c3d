/* Host names and IP addresses, parsed once into the one form that is both matched and dialled. */
#pragma once

#include "base/span.h"

/* Lower-case ASCII labels, with no final dot. Never something that a resolver reads as a number. */
struct hostname {
	char text[254];
};

/* IPv4 is kept in its IPv6-mapped form. */
struct ip {
	uint8_t bytes[16];
};

struct ip_range {
	struct ip first;
	unsigned bits; /* of 128 */
};

struct destination {
	struct hostname name; /* empty if the guest gave an address */
	struct ip ip;         /* that address */
	uint16_t port;
};

struct address_text {
	char text[264];
};

bool hostname_parse(struct span text, struct hostname *out);
/* Is `name` a subdomain, at any depth, of `parent`? */
bool hostname_beneath(const struct hostname *name, const struct hostname *parent);

/* Dotted decimal, or IPv6. */
bool ip_parse(struct span text, struct ip *out);
struct ip ip_from_v4(uint32_t number);
bool ip_to_v4(const struct ip *ip, uint32_t *out);
bool ip_equal(const struct ip *a, const struct ip *b);
struct address_text ip_format(const struct ip *ip);
/* What kind of non-public address this is, such as "private" or "loopback"; NULL if it is public.
 */
const char *ip_special_kind(const struct ip *ip);

/* An address, or ADDRESS/BITS with no bit set beyond those. */
bool ip_range_parse(struct span text, struct ip_range *out);
bool ip_range_holds(const struct ip_range *range, const struct ip *ip);
/* Does it lie wholly within one non-public block, and so name such addresses on purpose? */
bool ip_range_is_special(const struct ip_range *range);

bool port_parse(struct span text, uint16_t *out);
/* Splits HOST[:PORT] or [IPV6][:PORT]. The port's data is NULL if there is none. */
bool authority_split(struct span text, struct span *host, struct span *port);
/* A name or an address; the port is left alone. */
bool destination_parse_host(struct span host, struct destination *out);
bool destination_same_host(const struct destination *a, const struct destination *b);
struct address_text destination_host(const struct destination *destination);
/* HOST:PORT, as --allow takes it. */
struct address_text destination_format(const struct destination *destination);
