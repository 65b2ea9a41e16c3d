/* Lines are kept as they come, and parsed only for someone who looks. */
#include "sandbox/traffic.h"

#include "base/alloc.h"
#include "sandbox/internal.h"

#define TRAFFIC_MAX (32 * KIB)

void fleet_on_audit(void *owner, const char *id, struct span lines)
{
	struct fleet *fleet = owner;
	struct sandbox *sandbox = fleet_look_up(fleet, id);
	struct span line;

	while (span_take_until(&lines, '\n', &line)) {
		fleet->tally.blocked += span_find(line, SPAN("\"allowed\":false")) != SIZE_MAX;
		if (!sandbox)
			continue;
		buf_add(&sandbox->traffic, (struct span){ line.data, line.len + 1 });
		while (buf_len(&sandbox->traffic) > TRAFFIC_MAX) {
			buf_consume(&sandbox->traffic,
			            span_find(buf_span(&sandbox->traffic), SPAN("\n")) + 1);
			sandbox->traffic_dropped++;
		}
	}
}

static bool has_allowed(const struct client_rules *own, const struct destination *to)
{
	for (size_t i = 0; i < own->allowed_count; i++)
		if (host_pattern_has_host(&own->allowed[i], to))
			return true;
	return false;
}

static bool passes(const struct network *network, const struct client_rules *own,
                   const struct destination *to)
{
	return to->port ? network_judge(network, own, to).rule != NULL
	                : network_rule_for_name(network, own, &to->name) != NULL;
}

static bool can_allow(const struct network *network, const struct client_rules *own, json_t *event)
{
	struct destination to = { .port = (uint16_t)json_integer_value(
					  json_object_get(event, "port")) };

	if (!json_is_false(json_object_get(event, "allowed")) ||
	    !destination_parse_host(json_span(json_object_get(event, "host")), &to) ||
	    !passes(network, NULL, &to) || has_allowed(own, &to) ||
	    (!*to.name.text && network_refuse_address(network, NULL, &to, &to.ip, false)))
		return false;
	return !passes(network, own, &to) ||
	       strstr(json_get_string(event, "reason") ?: "", REFUSED_BY_CLIENT);
}

json_t *sandbox_traffic(const struct sandbox *sandbox, uint64_t after)
{
	CLEANUP(client_rules_done) struct client_rules own = { 0 };
	struct span rest = buf_span(&sandbox->traffic), line;
	json_t *events = json_array();
	struct error checked_as_they_were_set;

	client_rules_from_json(&own, sandbox->info.rules, &checked_as_they_were_set);
	for (uint64_t serial = sandbox->traffic_dropped + 1; span_take_until(&rest, '\n', &line);
	     serial++) {
		AUTO_JSON json_t *event =
			serial > after ? json_loadb(line.data, line.len, JSON_ALLOW_NUL, NULL)
				       : NULL;

		if (!json_is_object(event))
			continue;
		json_object_del(event, "version");
		json_object_del(event, "sandbox");
		json_object_update_new(
			event, json_pack("{s:I, s:b}", "serial", (json_int_t)serial, "canAllow",
		                         can_allow(&sandbox->fleet->policy->network, &own, event)));
		json_array_append(events, event);
	}
	return events;
}

int sandbox_allow_host(struct sandbox *sandbox, struct span host, struct error *err)
{
	AUTO_JSON json_t *rules = json_deep_copy(sandbox->info.rules) ?: json_object();
	AUTO_JSON json_t *empty = json_pack("{s:[], s:[], s:[]}", "allow", "deny", "headers");
	struct destination to = { 0 };

	if (!destination_parse_host(host, &to))
		return error_set(err, -EINVAL, "'%.*s' is not a host's name, or an address",
		                 SPAN_SHOWN(host));
	json_object_update_missing(rules, empty);
	json_array_append_new(json_object_get(rules, "allow"),
	                      json_string(destination_host(&to).text));

	int r = sandbox_set_rules(sandbox, rules, err);
	if (r == 0)
		sandbox_note(sandbox, "it may now reach %s", destination_host(&to).text);
	return r;
}
