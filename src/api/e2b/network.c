/* E2B's network object, to and from a sandbox's rules. */
#include "api/e2b/handlers.h"
#include "api/e2b/ingress.h"
#include "base/alloc.h"
#include "policy/socks_proxy.h"

#define EVERYTHING "0.0.0.0/0"
#define RESOLVERS_MAX 10

static int read_hosts(json_t *list, bool takes_names, json_t *out, struct error *err)
{
	struct host_pattern pattern;
	json_t *item;
	size_t i;

	if (!json_is_array(list))
		return error_set(err, -EINVAL, "it must be a list of strings");
	json_array_foreach(list, i, item) {
		int r = host_pattern_parse(json_span(item), PORTS_ANY, &pattern, err);

		if (r < 0)
			return r;
		if (pattern.port != PORTS_ANY || pattern.kind == HOST_PUBLIC ||
		    (!takes_names && pattern.kind != HOST_RANGE))
			return error_set(err, -EINVAL,
			                 "'%s' must be an address%s or a CIDR range, with no port",
			                 json_string_value(item), takes_names ? ", a name" : "");
		/* E2B's way to say "all traffic", which names are part of. */
		bool is_all = span_is(json_span(item), EVERYTHING);
		json_array_append_new(out, is_all ? json_string("public") : json_incref(item));
	}
	return 0;
}

static int read_header(const char *name, json_t *value, json_t *out, struct error *err)
{
	if (span_find(json_span(value), SPAN("${e2b.identity.")) != SIZE_MAX)
		return error_set(err, -EINVAL,
		                 "hutch signs no identity tokens, since it is not an issuer that "
		                 "any service trusts; put a credential in a stored secret, and use "
		                 "${e2b.secrets.NAME}");
	json_object_set(out, name, value);
	return 0;
}

static int read_host_rules(const char *host, json_t *list, json_t *out, struct error *err)
{
	json_t *headers = json_object(), *item, *value;
	struct host_pattern pattern;
	const char *name;
	size_t i;
	int r = host_pattern_parse(span_of(host), PORTS_ANY, &pattern, err);

	json_array_append_new(out, json_pack("{s:s, s:o}", "host", host, "headers", headers));
	if (r == 0 && (pattern.kind < HOST_WILDCARD || !json_is_array(list)))
		return error_set(err, -EINVAL,
		                 "'%s' must be a name or *.name, with a list of rules", host);
	json_array_foreach(list, i, item) {
		json_t *given = NULL;

		if (r == 0 &&
		    (json_unpack(item, "{s?{s?o!}!}", "transform", "headers", &given) < 0 ||
		     (given && !json_is_object(given))))
			return error_set(err, -EINVAL,
			                 "a rule has the form {transform: {headers: {...}}}");
		json_object_foreach(given, name, value)
			r = r ?: read_header(name, value, headers, err);
	}
	return r ?: client_headers_check(headers, err);
}

static int read_allowed(json_t *value, json_t *rules, struct error *err)
{
	return read_hosts(value, true, json_object_get(rules, "allow"), err);
}

static int read_denied(json_t *value, json_t *rules, struct error *err)
{
	return read_hosts(value, false, json_object_get(rules, "deny"), err);
}

static int read_rules(json_t *value, json_t *rules, struct error *err)
{
	const char *host;
	json_t *list;
	int r = 0;

	if (!json_is_object(value))
		return error_set(err, -EINVAL, "it must be an object, with a list for each host");
	json_object_foreach(value, host, list)
		r = r ?: read_host_rules(host, list, json_object_get(rules, "headers"), err);
	return r;
}

/* The gateway answers a question to any address, as a public resolver would. */
static int read_resolvers(json_t *value, json_t *rules, struct error *err)
{
	struct ip ip;
	json_t *item;
	size_t i;

	if (!json_is_array(value) || json_array_size(value) > RESOLVERS_MAX)
		return error_set(err, -EINVAL, "it must be a list of at most %d addresses",
		                 RESOLVERS_MAX);
	json_array_foreach(value, i, item) {
		if (!ip_parse(json_span(item), &ip) || span_has(json_span(item), ':'))
			return error_set(err, -EINVAL, "each must be an IPv4 address");
		if (ip_special_kind(&ip))
			return error_set(err, -EINVAL,
			                 "%s is %s, and hutch answers every lookup itself, so that "
			                 "server's names would not be found; the operator can add "
			                 "names with `hutch serve --resolve`",
			                 json_string_value(item), ip_special_kind(&ip));
	}
	json_object_set(rules, "dns", value);
	return 0;
}

static int read_proxy(json_t *value, json_t *rules, struct error *err)
{
	struct socks_proxy proxy;

	json_object_set(rules, "proxy", value);
	return socks_proxy_from_json(&proxy, value, err);
}

static int read_field(const char *name, json_t *value, json_t *rules, struct error *err)
{
	static const struct {
		const char *name;
		int (*read)(json_t *value, json_t *rules, struct error *err);
	} fields[] = {
		{ "allowOut", read_allowed },
		{ "denyOut", read_denied },
		{ "rules", read_rules },
		{ "egressProxy", read_proxy },
		{ "dnsServers", read_resolvers },
		{ "allowPublicTraffic", ingress_read_public },
		{ "maskRequestHost", ingress_read_mask },
		{ "httpsPorts", ingress_read_https },
	};

	ARRAY_EACH(field, fields) {
		if (strcmp(field->name, name) == 0)
			return field->read(value, rules, err);
	}
	return error_set(err, -EINVAL, "this version of hutch does not support it; leave it out");
}

int e2b_read_network(json_t *network, json_t *internet_access, json_t **out, struct error *err)
{
	AUTO_JSON json_t *rules = json_pack("{s:[], s:[], s:[]}", "allow", "deny", "headers");
	const char *name;
	json_t *value;

	if (internet_access && !json_is_boolean(internet_access) && !json_is_null(internet_access))
		return error_set(err, -EINVAL, "allow_internet_access must be true or false");
	if (network && !json_is_object(network) && !json_is_null(network))
		return error_set(err, -EINVAL, "network must be an object");
	json_object_foreach(network, name, value) {
		/* An update has it among the rest. Every true is the same object, as is every
		 * false. */
		bool was_read =
			value == internet_access && strcmp(name, "allow_internet_access") == 0;

		if (!was_read && !json_is_null(value) && read_field(name, value, rules, err) < 0) {
			error_prefix(err, "network.%s", name);
			return err->code;
		}
	}
	if (json_is_false(internet_access))
		json_array_append_new(json_object_get(rules, "deny"), json_string("public"));
	*out = TAKE_PTR(rules);
	return 0;
}

static json_t *hosts_to_e2b(json_t *list, bool *has_everything)
{
	json_t *out = json_array(), *item;
	size_t i;

	json_array_foreach(list, i, item) {
		bool is_all = span_is(json_span(item), "public");

		*has_everything |= is_all;
		json_array_append_new(out, is_all ? json_string(EVERYTHING) : json_incref(item));
	}
	return out;
}

/* Without its password and its roots. */
static json_t *proxy_to_e2b(json_t *proxy)
{
	json_t *tls = json_object_get(proxy, "tls");

	if (!proxy)
		return NULL;
	return json_pack("{s:s, s:s*, s:o*}", "address", json_get_string(proxy, "address"),
	                 "username", json_get_string(proxy, "username"), "tls",
	                 json_is_true(json_object_get(tls, "enabled"))
	                         ? json_pack("{s:b, s:s*}", "enabled", true, "serverName",
	                                     json_get_string(tls, "serverName"))
	                         : NULL);
}

void e2b_describe_network(const struct sandbox *sandbox, json_t *object)
{
	json_t *rules = sandbox_info(sandbox)->rules, *by_host = json_object(), *rule;
	bool allows_all = false, denies_all = false;
	size_t i;

	json_array_foreach(json_object_get(rules, "headers"), i, rule)
		json_object_set_new(by_host, json_get_string(rule, "host"),
		                    json_pack("[{s:{s:O}}]", "transform", "headers",
		                              json_object_get(rule, "headers")));
	json_t *network =
		json_pack("{s:o, s:o, s:o, s:O*, s:o*}", "allowOut",
	                  hosts_to_e2b(json_object_get(rules, "allow"), &allows_all), "denyOut",
	                  hosts_to_e2b(json_object_get(rules, "deny"), &denies_all), "rules",
	                  by_host, "dnsServers", json_object_get(rules, "dns"), "egressProxy",
	                  proxy_to_e2b(json_object_get(rules, "proxy")));
	ingress_describe(rules, network);
	json_object_set_new(object, "network", network);
	json_object_set_new(object, "allowInternetAccess",
	                    json_boolean(fleet_protections(sandbox_fleet(sandbox))->has_network &&
	                                 (allows_all || !denies_all)));
}

static int read_update(json_t *body, json_t *former, json_t **out, struct error *err)
{
	json_t *ingress = json_object_get(former, "ingress");
	int r = e2b_read_network(body, json_object_get(body, "allow_internet_access"), out, err);

	if (r == 0 && json_object_get(*out, "ingress"))
		return error_set(
			err, -EINVAL,
			"allowPublicTraffic, maskRequestHost and httpsPorts are set when a "
			"sandbox is created, and cannot be changed");
	if (r == 0 && ingress)
		json_object_set(*out, "ingress", ingress);
	return r;
}

static void update_network(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	AUTO_JSON json_t *rules = NULL;
	struct error err;

	if (read_update(body, sandbox_info(sandbox)->rules, &rules, &err) < 0 ||
	    sandbox_set_rules(sandbox, rules, &err) < 0)
		job_fail_with(job, &err);
	else
		e2b_reply_when_saved(job, sandbox);
}

const struct route e2b_network_routes[] = {
	{ CONTROL, "PUT", "/sandboxes/*/network", update_network, DIALECT_REST, MIB },
	{ 0 },
};
