/* Applying the network's rules. */
#include "base/limits.h"
#include "policy/network.h"

static bool is_narrowed(const struct allow_rule *rule)
{
	return rule->methods.count > 0 || rule->paths.count > 0;
}

bool network_is_closed(const struct network *network)
{
	return network->rule_count == 0 && network->host_port_count == 0;
}

bool network_narrows_any(const struct network *network)
{
	for (size_t i = 0; i < network->rule_count; i++)
		if (is_narrowed(&network->rules[i]))
			return true;
	return false;
}

const struct ip *network_find_mapping(const struct network *network, const struct hostname *name)
{
	for (size_t i = network->mapping_count; i-- > 0;)
		if (strcmp(network->mappings[i].name.text, name->text) == 0)
			return &network->mappings[i].ip;
	return NULL;
}

bool network_has_host_port(const struct network *network, uint16_t port)
{
	for (size_t i = 0; i < network->host_port_count; i++)
		if (network->host_ports[i] == port)
			return true;
	return false;
}

static bool any_has_host(const struct host_pattern *patterns, size_t count,
                         const struct destination *to)
{
	for (size_t i = 0; i < count; i++)
		if (host_pattern_has_host(&patterns[i], to))
			return true;
	return false;
}

/* Without `ip`, a name is refused only if no address could pass, and so is never looked up. */
static bool client_refuses(const struct client_rules *client, const struct destination *to,
                           const struct ip *ip)
{
	const struct destination address = { .ip = ip ? *ip : to->ip };

	if (!client || any_has_host(client->allowed, client->allowed_count, to) ||
	    (ip && any_has_host(client->allowed, client->allowed_count, &address)))
		return false;
	return any_has_host(client->denied, client->denied_count, to) ||
	       (ip && any_has_host(client->denied, client->denied_count, &address));
}

struct verdict network_judge(const struct network *network, const struct client_rules *client,
                             const struct destination *to)
{
	struct verdict verdict = { 0 };

	for (size_t i = 0; i < network->rule_count; i++) {
		const struct allow_rule *rule = &network->rules[i];

		if (!host_pattern_matches(&rule->host, to))
			continue;
		if (!verdict.rule || host_pattern_is_narrower(&rule->host, &verdict.rule->host))
			verdict.rule = rule;
		if (rule->max_sent < (verdict.cap ? verdict.cap->max_sent : UNLIMITED))
			verdict.cap = rule;
		/* A broader rule, a preset or a secret never undoes a narrowing. */
		verdict.narrowed |= is_narrowed(rule);
	}
	if (!verdict.rule)
		return (struct verdict){ .refusal = "no rule allows it",
			                 .operator_can_allow = true };
	if (client_refuses(client, to, NULL))
		return (struct verdict){ .refusal = "the sandbox's own network rules deny it" };
	return verdict;
}

const struct allow_rule *network_rule_for_name(const struct network *network,
                                               const struct client_rules *client,
                                               const struct hostname *name)
{
	const struct destination to = { .name = *name };

	for (size_t i = 0; i < network->rule_count; i++)
		if (host_pattern_has_host(&network->rules[i].host, &to))
			return client_refuses(client, &to, NULL) ? NULL : &network->rules[i];
	return NULL;
}

/* A range as wide as 0.0.0.0/0 holds private addresses, but does not name them. */
static bool operator_named(const struct network *network, const struct destination *to,
                           const struct ip *ip)
{
	const struct ip *mapped = network_find_mapping(network, &to->name);

	if (mapped && ip_equal(mapped, ip))
		return true;
	for (size_t i = 0; i < network->rule_count; i++) {
		const struct host_pattern *host = &network->rules[i].host;

		if (host->kind == HOST_RANGE && host_pattern_has_port(host, to->port) &&
		    ip_range_holds(&host->range, ip) &&
		    (host->range.bits == 128 || ip_range_is_special(&host->range)))
			return true;
	}
	return false;
}

static const char *inner_kind(const struct network *network, const struct ip *ip)
{
	for (size_t i = 0; i < network->inner_count; i++)
		if (ip_range_holds(&network->inner[i], ip))
			return "the cluster's own";
	return NULL;
}

const char *network_refuse_address(const struct network *network, const struct client_rules *client,
                                   const struct destination *to, const struct ip *ip, bool is_own)
{
	const char *kind = ip_special_kind(ip)
	                           ?: is_own ? "the host's own"
	                                     : inner_kind(network, ip);

	if (kind && !operator_named(network, to, ip))
		return kind;
	return client_refuses(client, to, ip) ? REFUSED_BY_CLIENT : NULL;
}

static bool rule_permits(const struct allow_rule *rule, const char *method, struct span path)
{
	bool path_fits = rule->paths.count == 0;

	for (size_t i = 0; !path_fits && i < rule->paths.count; i++)
		path_fits = path_pattern_matches(rule->paths.items[i], path);
	return path_fits && (rule->methods.count == 0 || strv_has(&rule->methods, method));
}

bool network_permits_request(const struct network *network, const struct destination *to,
                             const char *method, struct span path)
{
	bool narrowed = false;

	for (size_t i = 0; i < network->rule_count; i++) {
		const struct allow_rule *rule = &network->rules[i];

		if (!is_narrowed(rule) || !host_pattern_matches(&rule->host, to))
			continue;
		if (rule_permits(rule, method, path))
			return true;
		narrowed = true;
	}
	return !narrowed;
}

bool network_covers(const struct network *network, const struct host_pattern *hosts)
{
	for (size_t i = 0; i < network->rule_count; i++)
		if (host_pattern_covers(&network->rules[i].host, hosts))
			return true;
	return false;
}
