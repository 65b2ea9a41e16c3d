#include "gateway/company.h"

#include "base/alloc.h"
#include "base/text.h"

#define DEFAULT_PORT 80

static struct company_proxy proxy;
static const char *bypassed;
static bool configured;

static bool parse_url(struct span url)
{
	AUTO_BUF struct buf login = { 0 }, line = { 0 };
	struct span authority = SPAN(""), escaped, host, port;

	if (!span_take_prefix(&url, "http://") && span_find(url, SPAN("://")) != SIZE_MAX)
		return false;
	span_take_item(&url, '/', &authority);
	if (span_take_until(&authority, '@', &escaped)) {
		if (!text_decode_percent(&login, escaped, false))
			return false;
		buf_add(&line, SPAN("Proxy-Authorization: Basic "));
		text_add_base64(&line, buf_span(&login));
		buf_add(&line, SPAN("\r\n"));
	}
	proxy.authorization = span_dup(buf_span(&line));
	proxy.at.port = DEFAULT_PORT;
	return authority_split(authority, &host, &port) &&
	       destination_parse_host(host, &proxy.at) &&
	       (!port.data || port_parse(port, &proxy.at.port));
}

void company_configure(const char *url, const char *exceptions)
{
	free(proxy.authorization);
	proxy = (struct company_proxy){ 0 };
	bypassed = exceptions;
	configured = url && *url;
	proxy.unusable = configured && !parse_url(span_of(url));
}

/* As curl reads it: a name also stands for its subdomains. */
static bool is_bypassed_by(struct span entry, const struct destination *to)
{
	struct span host, port;
	struct ip_range range;
	struct hostname name;
	uint16_t number;

	if (span_is(entry, "*"))
		return true;
	if (!authority_split(entry, &host, &port) ||
	    (port.data && to->port && (!port_parse(port, &number) || number != to->port)))
		return false;
	if (ip_range_parse(host, &range))
		return !*to->name.text && ip_range_holds(&range, &to->ip);
	span_take_prefix(&host, "*");
	span_take_prefix(&host, ".");
	return hostname_parse(host, &name) &&
	       (strcmp(name.text, to->name.text) == 0 || hostname_beneath(&to->name, &name));
}

const struct company_proxy *company_proxy_for(const struct destination *to)
{
	const char *kind = *to->name.text ? NULL : ip_special_kind(&to->ip);
	struct span list = span_of(bypassed), entry;

	if (!configured || strcmp(to->name.text, "localhost") == 0 ||
	    (kind && strcmp(kind, "loopback") == 0))
		return NULL;
	while (span_take_item(&list, ',', &entry))
		if (is_bypassed_by(span_trim(entry), to))
			return NULL;
	return &proxy;
}
