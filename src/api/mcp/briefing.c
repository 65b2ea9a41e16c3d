#include "api/mcp/briefing.h"

#include "policy/quantity.h"

#define NAMED_MAX 30

static void add_network(const struct network *network, struct buf *out)
{
	if (network->rule_count == 0) {
		buf_add(out, SPAN(" It has no internet access."));
		return;
	}
	buf_add(out, SPAN(" It can connect to"));
	for (size_t i = 0; i < MIN(network->rule_count, NAMED_MAX); i++) {
		const struct host_pattern *host = &network->rules[i].host;

		buf_format(out, "%s %s", i > 0 ? "," : "",
		           host->kind == HOST_PUBLIC ? "public hosts"
		                                     : host_pattern_format(host).text);
	}
	buf_add(out, network->rule_count > NAMED_MAX ? SPAN(" and some more.") : SPAN(" only."));
}

json_t *mcp_briefing(const struct policy *policy)
{
	static const enum limit told[] = { LIMIT_MEMORY, LIMIT_CPUS, LIMIT_DISK };
	AUTO_BUF struct buf text = { 0 };

	buf_add(&text, SPAN("These tools share one Linux sandbox. Its files, variables and "
	                    "background processes last from call to call, until `reset`."));
	add_network(&policy->network, &text);
	for (size_t i = 0; i < MIN(policy->mount_count, NAMED_MAX); i++)
		buf_format(&text, " %s is the user's own, and is %s.", policy->mounts[i].dest,
		           policy->mounts[i].writable ? "writable" : "read-only");
	for (size_t i = 0; i < MIN(policy->secrets.count, NAMED_MAX); i++)
		buf_format(&text,
		           " $%s is a placeholder, which works as the credential for its host.",
		           policy->secrets.items[i].name);
	buf_add(&text, SPAN(" Limits:"));
	ARRAY_EACH(limit, told)
		buf_format(&text, "%s %s %s", limit == told ? "" : ",", limit_name(*limit),
		           limit_format(*limit, policy->limits.of[*limit]).text);
	buf_add(&text, SPAN(". Only the user can change any of this, with hutch's flags."));
	return json_text(buf_span(&text));
}
