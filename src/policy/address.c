#include "policy/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#define LABEL_MAX 63
#define V4_BITS_AT 96
#define V4(a, b, c, d, bits)                                                                       \
	{                                                                                          \
		{ { [10] = 0xff, 0xff, a, b, c, d } }, V4_BITS_AT + (bits)                         \
	}

static const struct ip_range all_v4 = V4(0, 0, 0, 0, 0);
static const struct ip_range global_v6 = { { { 0x20 } }, 3 };

/* From IANA's registries of special-purpose addresses. */
static const struct block {
	struct ip_range range;
	const char *kind;
} special_blocks[] = {
	{ V4(0, 0, 0, 0, 8), "loopback" },
	{ V4(127, 0, 0, 0, 8), "loopback" },
	{ V4(10, 0, 0, 0, 8), "private" },
	{ V4(172, 16, 0, 0, 12), "private" },
	{ V4(192, 168, 0, 0, 16), "private" },
	{ V4(100, 64, 0, 0, 10), "private" },
	{ V4(169, 254, 0, 0, 16), "link-local" },
	{ V4(168, 63, 129, 16, 32), "link-local" }, /* Azure's host services */
	{ V4(192, 0, 0, 0, 24), "reserved" },
	{ V4(192, 0, 2, 0, 24), "reserved" },
	{ V4(192, 88, 99, 0, 24), "reserved" },
	{ V4(198, 18, 0, 0, 15), "reserved" },
	{ V4(198, 51, 100, 0, 24), "reserved" },
	{ V4(203, 0, 113, 0, 24), "reserved" },
	{ V4(224, 0, 0, 0, 3), "reserved" },
	{ { { { [15] = 1 } }, 128 }, "loopback" },
	{ { { { 0xfc } }, 7 }, "private" },
	{ { { { 0xfe, 0x80 } }, 10 }, "link-local" },
	/* Teredo, 6to4 and NAT64 hold an IPv4 address, which could be any. */
	{ { { { 0x20, 0x01 } }, 23 }, "reserved" },
	{ { { { 0x20, 0x02 } }, 16 }, "reserved" },
	{ { { { 0x00, 0x64, 0xff, 0x9b } }, 32 }, "reserved" },
	{ { { { 0x20, 0x01, 0x0d, 0xb8 } }, 32 }, "reserved" },
	{ { { { 0x3f, 0xff } }, 20 }, "reserved" },
};

static bool is_digit(char byte)
{
	return byte >= '0' && byte <= '9';
}

/* Resolvers read 2130706433, 127.1 and 0x7f.1 as addresses. */
static bool looks_numeric(const char *label)
{
	if (label[0] == '0' && label[1] == 'x')
		return label[2 + strspn(label + 2, "0123456789abcdef")] == '\0';
	return label[strspn(label, "0123456789")] == '\0';
}

bool hostname_parse(struct span text, struct hostname *out)
{
	struct hostname name = { { 0 } };
	size_t label_at = 0;

	text.len -= span_ends_with(text, ".");
	if (text.len == 0 || text.len >= sizeof(name.text))
		return false;
	for (size_t i = 0; i < text.len; i++) {
		char byte = text.data[i];

		if (byte >= 'A' && byte <= 'Z')
			byte = (char)(byte - 'A' + 'a');
		bool is_plain = (byte >= 'a' && byte <= 'z') || is_digit(byte) || byte == '_' ||
		                (byte == '-' && i > label_at);
		if (byte == '.' && i > label_at)
			label_at = i + 1;
		else if (!is_plain || i - label_at == LABEL_MAX)
			return false;
		name.text[i] = byte;
	}
	if (looks_numeric(name.text + label_at))
		return false;
	*out = name;
	return true;
}

bool hostname_beneath(const struct hostname *name, const struct hostname *parent)
{
	size_t len = strlen(name->text), parent_len = strlen(parent->text);

	return len > parent_len + 1 && name->text[len - parent_len - 1] == '.' &&
	       strcmp(name->text + len - parent_len, parent->text) == 0;
}

struct ip ip_from_v4(uint32_t number)
{
	struct ip ip = all_v4.first;
	uint32_t wire = htonl(number);

	memcpy(ip.bytes + 12, &wire, sizeof(wire));
	return ip;
}

bool ip_to_v4(const struct ip *ip, uint32_t *out)
{
	uint32_t wire;

	memcpy(&wire, ip->bytes + 12, sizeof(wire));
	*out = ntohl(wire);
	return ip_range_holds(&all_v4, ip);
}

bool ip_equal(const struct ip *a, const struct ip *b)
{
	return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

bool ip_parse(struct span text, struct ip *out)
{
	char copy[INET6_ADDRSTRLEN];
	struct ip ip = all_v4.first;

	if (text.len == 0 || text.len >= sizeof(copy) || span_has(text, '\0'))
		return false;
	snprintf(copy, sizeof(copy), "%.*s", (int)text.len, text.data);
	if (inet_pton(AF_INET, copy, ip.bytes + 12) != 1 &&
	    inet_pton(AF_INET6, copy, ip.bytes) != 1)
		return false;
	*out = ip;
	return true;
}

struct address_text ip_format(const struct ip *ip)
{
	bool v4 = ip_range_holds(&all_v4, ip);
	struct address_text out;

	inet_ntop(v4 ? AF_INET : AF_INET6, ip->bytes + (v4 ? 12 : 0), out.text, sizeof(out.text));
	return out;
}

const char *ip_special_kind(const struct ip *ip)
{
	ARRAY_EACH(block, special_blocks) {
		if (ip_range_holds(&block->range, ip))
			return block->kind;
	}
	return ip_range_holds(&all_v4, ip) || ip_range_holds(&global_v6, ip) ? NULL : "reserved";
}

static struct ip keep_bits(struct ip ip, unsigned bits)
{
	for (unsigned i = bits / 8; i < sizeof(ip.bytes); i++)
		ip.bytes[i] = (uint8_t)(i == bits / 8 ? ip.bytes[i] & 0xff00U >> bits % 8 : 0);
	return ip;
}

bool ip_range_holds(const struct ip_range *range, const struct ip *ip)
{
	struct ip kept = keep_bits(*ip, range->bits);

	/* That ::/0 holds IPv4 too is only a matter of how we store it. */
	return ip_equal(&kept, &range->first) &&
	       (range->bits >= V4_BITS_AT ||
	        memcmp(ip->bytes, all_v4.first.bytes, V4_BITS_AT / 8) != 0);
}

bool ip_range_parse(struct span text, struct ip_range *out)
{
	struct ip_range range = { .bits = 128 };
	struct span address = text;
	bool has_bits = span_take_until(&text, '/', &address);
	unsigned skipped = span_has(address, ':') ? 0 : V4_BITS_AT;
	uint64_t bits;

	if (!ip_parse(address, &range.first) ||
	    (has_bits && (!span_to_u64(text, &bits) || bits > 128 - skipped)))
		return false;
	if (has_bits)
		range.bits = (unsigned)bits + skipped;
	if (!ip_range_holds(&range, &range.first))
		return false;
	*out = range;
	return true;
}

bool ip_range_is_special(const struct ip_range *range)
{
	ARRAY_EACH(block, special_blocks) {
		if (range->bits >= block->range.bits &&
		    ip_range_holds(&block->range, &range->first))
			return true;
	}
	return false;
}

bool port_parse(struct span text, uint16_t *out)
{
	uint64_t port;

	if (!span_to_u64(text, &port) || port == 0 || port > UINT16_MAX)
		return false;
	*out = (uint16_t)port;
	return true;
}

bool authority_split(struct span text, struct span *host, struct span *port)
{
	struct span rest = text;

	*host = text;
	*port = (struct span){ 0 };
	if (span_take_prefix(&rest, "[")) {
		if (!span_take_until(&rest, ']', host) || !span_has(*host, ':'))
			return false;
		if (rest.len == 0)
			return true;
		if (!span_take_prefix(&rest, ":"))
			return false;
		*port = rest;
	} else if (span_take_until(&rest, ':', host)) {
		/* With a second colon, all of it is an IPv6 address. */
		if (span_has(rest, ':'))
			*host = text;
		else
			*port = rest;
	}
	return host->len > 0;
}

bool destination_parse_host(struct span host, struct destination *out)
{
	*out = (struct destination){ .port = out->port };
	return ip_parse(host, &out->ip) || hostname_parse(host, &out->name);
}

bool destination_same_host(const struct destination *a, const struct destination *b)
{
	return strcmp(a->name.text, b->name.text) == 0 &&
	       (*a->name.text || ip_equal(&a->ip, &b->ip));
}

struct address_text destination_host(const struct destination *destination)
{
	struct address_text out;

	if (!*destination->name.text)
		return ip_format(&destination->ip);
	snprintf(out.text, sizeof(out.text), "%s", destination->name.text);
	return out;
}

struct address_text destination_format(const struct destination *destination)
{
	struct address_text host = destination_host(destination), out;

	snprintf(out.text, sizeof(out.text), strchr(host.text, ':') ? "[%s]:%u" : "%s:%u",
	         host.text, destination->port);
	return out;
}
