#include "policy/pattern.h"

#include <stdio.h>

#include "base/text.h"

static bool parse_host(struct span host, struct host_pattern *out)
{
	if (span_is_nocase(host, "public"))
		out->kind = HOST_PUBLIC;
	else if (ip_range_parse(host, &out->range))
		out->kind = HOST_RANGE;
	else
		out->kind = span_take_prefix(&host, "*.") ? HOST_WILDCARD : HOST_NAME;
	/* A host named "public" would be read back as all of them. */
	return out->kind <= HOST_RANGE ||
	       (hostname_parse(host, &out->name) && strcmp(out->name.text, "public") != 0);
}

/* Leaves the host and port of a URL, whose scheme gives the default port. */
static int unwrap_url(struct span *text, int *port, struct error *err)
{
	struct span rest = span_after(*text, span_find(*text, SPAN("://")) + 3), authority = rest;
	struct span scheme = span_head(*text, text->len - rest.len - 3);
	bool secure = span_is_nocase(scheme, "https") || span_is_nocase(scheme, "wss");

	if (span_has(rest, '@'))
		return error_set(err, -EINVAL, "a URL here cannot have a user; give only its host");
	if (!secure && !span_is_nocase(scheme, "http") && !span_is_nocase(scheme, "ws"))
		return error_set(err, -EINVAL, "'%.*s' is not a URL of the web; write HOST:PORT",
		                 SPAN_SHOWN(*text));
	/* To take the host alone would allow more than was written. */
	if (span_take_until(&rest, '/', &authority) && rest.len > 0)
		return error_set(
			err, -EINVAL,
			"'%.*s' has a path, but a rule is for a whole host; write %.*s, and "
			"narrow it with \"paths\" in a policy file if you wish",
			SPAN_SHOWN(*text), SPAN_SHOWN(authority));
	*text = authority;
	*port = secure ? 443 : 80;
	return 0;
}

int host_pattern_parse(struct span text, int default_port, struct host_pattern *out,
                       struct error *err)
{
	struct host_pattern pattern = { .port = default_port };
	struct span host, port;
	uint16_t number;

	if (span_find(text, SPAN("://")) != SIZE_MAX && unwrap_url(&text, &pattern.port, err) < 0)
		return err->code;
	if (!authority_split(text, &host, &port) || !parse_host(host, &pattern))
		return error_set(
			err, -EINVAL,
			"'%.*s' is not a host such as example.com, *.example.com, 10.0.0.0/8 "
			"or public; write other alphabets in their xn-- form",
			SPAN_SHOWN(text));
	if (span_is(port, "*"))
		pattern.port = PORTS_ANY;
	else if (port_parse(port, &number))
		pattern.port = number;
	else if (port.data)
		return error_set(err, -EINVAL, "the port in '%.*s' must be 1 to 65535, or *",
		                 SPAN_SHOWN(text));
	*out = pattern;
	return 0;
}

struct address_text host_pattern_format(const struct host_pattern *pattern)
{
	struct address_text out, first = ip_format(&pattern->range.first);
	bool v6 = strchr(first.text, ':') != NULL;
	char bits[8] = "", port[8] = "";

	if (pattern->port != PORTS_WEB)
		snprintf(port, sizeof(port), pattern->port == PORTS_ANY ? ":*" : ":%d",
		         pattern->port);
	if (pattern->range.bits < 128)
		snprintf(bits, sizeof(bits), "/%u", pattern->range.bits - (v6 ? 0 : 96));
	if (pattern->kind == HOST_RANGE)
		snprintf(out.text, sizeof(out.text), v6 ? "[%s%s]%s" : "%s%s%s", first.text, bits,
		         port);
	else
		snprintf(out.text, sizeof(out.text), "%s%s%s",
		         pattern->kind == HOST_WILDCARD ? "*." : "",
		         pattern->kind == HOST_PUBLIC ? "public" : pattern->name.text, port);
	return out;
}

bool host_pattern_has_port(const struct host_pattern *pattern, uint16_t port)
{
	return pattern->port == PORTS_WEB ? port == 80 || port == 443
	                                  : pattern->port == PORTS_ANY || pattern->port == port;
}

bool host_pattern_has_host(const struct host_pattern *pattern, const struct destination *to)
{
	switch (pattern->kind) {
	case HOST_RANGE:
		return !*to->name.text && ip_range_holds(&pattern->range, &to->ip);
	case HOST_WILDCARD:
		return hostname_beneath(&to->name, &pattern->name);
	case HOST_NAME:
		return strcmp(to->name.text, pattern->name.text) == 0;
	default:
		return true;
	}
}

bool host_pattern_matches(const struct host_pattern *pattern, const struct destination *to)
{
	return host_pattern_has_port(pattern, to->port) && host_pattern_has_host(pattern, to);
}

bool host_pattern_covers(const struct host_pattern *outer, const struct host_pattern *inner)
{
	const struct destination first = { inner->name, inner->range.first, 0 };

	if (outer->kind == HOST_PUBLIC)
		return inner->kind != HOST_RANGE || !ip_range_is_special(&inner->range);
	if (inner->kind == HOST_RANGE)
		return outer->kind == HOST_RANGE && inner->range.bits >= outer->range.bits &&
		       ip_range_holds(&outer->range, &inner->range.first) &&
		       (ip_range_is_special(&outer->range) || !ip_range_is_special(&inner->range));
	if (inner->kind == HOST_WILDCARD && outer->kind == HOST_WILDCARD &&
	    strcmp(inner->name.text, outer->name.text) == 0)
		return true;
	return inner->kind != HOST_PUBLIC && outer->kind != HOST_RANGE &&
	       (inner->kind == HOST_NAME || outer->kind == HOST_WILDCARD) &&
	       host_pattern_has_host(outer, &first);
}

bool host_pattern_is_narrower(const struct host_pattern *a, const struct host_pattern *b)
{
	if (a->kind != b->kind)
		return a->kind > b->kind;
	return strlen(a->name.text) + a->range.bits > strlen(b->name.text) + b->range.bits;
}

static bool segments_match(struct span pattern, struct span path)
{
	struct span literal, skipped;

	while (span_take_until(&pattern, '*', &literal)) {
		if (!span_equal(span_head(path, literal.len), literal))
			return false;
		if (pattern.len == 0)
			return true;
		path = span_after(path, literal.len);
		span_take(&path, MIN(span_find(path, SPAN("/")), path.len), &skipped);
		if (skipped.len == 0)
			return false;
	}
	return span_equal(pattern, path);
}

static bool has_one_reading(struct span path)
{
	struct span segment;

	if (span_has(path, '\\') || span_has(path, '%') || span_has(path, '#'))
		return false;
	while (span_take_item(&path, '/', &segment)) {
		struct span name = SPAN("");

		/* Some servers drop what follows a semicolon, or spaces, before they look for dots.
		 */
		span_take_item(&segment, ';', &name);
		if (span_is(span_trim(name), ".") || span_is(span_trim(name), ".."))
			return false;
	}
	return true;
}

bool path_pattern_matches(const char *pattern, struct span path)
{
	AUTO_BUF struct buf decoded = { 0 }, decoded_pattern = { 0 };

	return segments_match(span_of(pattern), path) &&
	       text_decode_percent(&decoded, path, false) &&
	       text_decode_percent(&decoded_pattern, span_of(pattern), false) &&
	       has_one_reading(buf_span(&decoded)) &&
	       segments_match(buf_span(&decoded_pattern), buf_span(&decoded));
}
