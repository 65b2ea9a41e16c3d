#include "importer/registry/vetting.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>

#include "base/fd.h"

#define ADDRESSES_MAX 12
/* No TCP connection can be made to this, so only a proxy can take it from there. */
#define NOWHERE "255.255.255.255"

struct addresses {
	struct ip items[ADDRESSES_MAX];
	bool is_own[ADDRESSES_MAX];
	size_t count;
};

static bool is_hosts_port(const struct network *network, uint16_t port, const struct ip *ip)
{
	const struct ip v4 = ip_from_v4(INADDR_LOOPBACK), v6 = { { [15] = 1 } };

	return network_has_host_port(network, port) && (ip_equal(ip, &v4) || ip_equal(ip, &v6));
}

const char *vet_address(const struct network *network, const struct destination *to,
                        const struct ip *ip, bool is_own)
{
	return is_hosts_port(network, to->port, ip)
	               ? NULL
	               : network_refuse_address(network, NULL, to, ip, is_own);
}

static struct ip ip_of(const struct sockaddr *address)
{
	struct ip ip;

	if (address->sa_family == AF_INET)
		return ip_from_v4(ntohl(
			((const struct sockaddr_in *)(const void *)address)->sin_addr.s_addr));
	memcpy(ip.bytes, &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr,
	       sizeof(ip.bytes));
	return ip;
}

/* Only an address of this machine can be bound to. When it cannot be told, assume the worst. */
static bool can_be_bound(const struct addrinfo *address)
{
	AUTO_CLOSE int fd = socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return errno != EAFNOSUPPORT;
	return bind(fd, address->ai_addr, address->ai_addrlen) == 0 || errno != EADDRNOTAVAIL;
}

static void look_up(const char *host, struct addresses *out)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *all = NULL;

	if (getaddrinfo(host, NULL, &hints, &all) != 0)
		return;
	for (const struct addrinfo *at = all; at && out->count < ADDRESSES_MAX; at = at->ai_next) {
		out->is_own[out->count] = can_be_bound(at);
		out->items[out->count++] = ip_of(at->ai_addr);
	}
	freeaddrinfo(all);
}

static bool has_proxy(void)
{
	static const char *const names[] = { "https_proxy", "HTTPS_PROXY", "http_proxy",
		                             "all_proxy", "ALL_PROXY" };

	ARRAY_EACH(name, names)
		if (span_of(getenv(*name)).len > 0)
			return true;
	return false;
}

static int refuse(const struct destination *to, const char *reason, const char *detail,
                  struct error *err)
{
	return error_set(
		err, -EPERM,
		"the build may not connect to %s: %s%s; the operator can import the image, "
		"or give the server --allow, --resolve or --host-port",
		destination_format(to).text, reason, detail);
}

static int judge_destination(const struct network *network, const struct destination *to,
                             const struct vetted_request *request, struct error *err)
{
	const struct verdict verdict = network_judge(network, NULL, to);

	if (!verdict.rule)
		return refuse(to, verdict.refusal, "", err);
	if (verdict.cap)
		return refuse(to, "what is sent there is capped, and a download does not count it",
		              "", err);
	if (!network_permits_request(network, to, request->method, span_of(request->path)))
		return refuse(to, "no rule allows that method and path", "", err);
	return 0;
}

static int pin_addresses(const struct network *network, const struct destination *to,
                         const struct addresses *found, const char *host, struct vetted *out,
                         struct error *err)
{
	bool is_proxied = !out->is_direct && has_proxy();
	AUTO_BUF struct buf kept = { 0 };
	const char *refusal = NULL;
	uint32_t v4;

	for (size_t i = 0; i < found->count; i++) {
		const struct ip *ip = &found->items[i];
		const char *kind = vet_address(network, to, ip, found->is_own[i]);

		if (kind)
			refusal = kind;
		else
			buf_format(&kept, ip_to_v4(ip, &v4) ? "%s%s" : "%s[%s]",
			           buf_len(&kept) ? "," : "", ip_format(ip).text);
	}
	/* A proxy chooses among the addresses itself, so all must pass. */
	if (refusal && (is_proxied || buf_len(&kept) == 0))
		return refuse(to, "its address is ", refusal, err);
	if (buf_len(&kept) == 0 && !is_proxied)
		return error_set(err, -EHOSTUNREACH, "cannot look up %s",
		                 destination_host(to).text);
	if (to->name.text[0])
		snprintf(out->pin, sizeof(out->pin), "%s:%u:%s", host, to->port,
		         buf_len(&kept) ? buf_string(&kept) : NOWHERE);
	return 0;
}

int vet_request(const struct network *network, const struct vetted_request *request,
                struct vetted *out, struct error *err)
{
	struct destination to = { 0 };
	struct addresses found = { 0 };
	struct span host, no_port;
	int r;

	if (!authority_split(span_of(request->host), &host, &no_port) ||
	    !destination_parse_host(host, &to) || !port_parse(span_of(request->port), &to.port))
		return error_set(err, -EPERM,
		                 "the registry leads to '%.200s', which is no host's name",
		                 request->host);

	const struct ip *mapped = network_find_mapping(network, &to.name);
	const struct ip loopback = ip_from_v4(INADDR_LOOPBACK);
	bool is_localhost = strcmp(to.name.text, "localhost") == 0;
	if (!is_hosts_port(network, to.port, is_localhost ? &loopback : &to.ip) &&
	    (r = judge_destination(network, &to, request, err)) < 0)
		return r;
	out->is_direct = mapped || is_localhost;
	if (out->is_direct)
		found.items[found.count++] = mapped ? *mapped : loopback;
	else
		look_up(to.name.text[0] ? to.name.text : ip_format(&to.ip).text, &found);
	if (found.count == 0 && !to.name.text[0])
		found.items[found.count++] = to.ip;
	return pin_addresses(network, &to, &found, request->host, out, err);
}
