/* Building the rules. judge.c applies them. */
#include "policy/network.h"

#include "base/alloc.h"
#include "base/text.h"
#include "policy/quantity.h"
#include "presets.generated.h"

#define TOKEN_CHARACTERS                                                                           \
	"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~"

static void rule_done(struct allow_rule *rule)
{
	strv_done(&rule->methods);
	strv_done(&rule->paths);
	free(rule->origin);
}

void network_allow_nothing(struct network *network)
{
	while (network->rule_count > 0)
		rule_done(&network->rules[--network->rule_count]);
}

void network_done(struct network *network)
{
	network_allow_nothing(network);
	free(network->rules);
	free(network->mappings);
	free(network->inner);
	*network = (struct network){ 0 };
}

static int add_rule(struct network *network, struct span text, const char *origin,
                    struct error *err)
{
	struct allow_rule rule = { .max_sent = UNLIMITED };
	int r = host_pattern_parse(text, PORTS_WEB, &rule.host, err);

	if (r < 0)
		return r;
	if (strcmp(rule.host.name.text, "localhost") == 0)
		return error_set(err, -EINVAL,
		                 "in a sandbox, localhost is the sandbox; reach the host's with "
		                 "--host-port PORT");
	if (network->rule_count == NETWORK_RULES_MAX)
		return error_set(err, -E2BIG, "more than %d rules; use wildcards",
		                 NETWORK_RULES_MAX);
	rule.origin = origin ? xstrdup(origin) : NULL;
	APPEND(network->rules, network->rule_count) = rule;
	return 0;
}

int network_allow(struct network *network, struct span text, const char *origin, struct error *err)
{
	struct span presets = span_of(presets_text), hosts, name, host, guess = { 0 };

	while (span_take_item(&presets, '\n', &hosts)) {
		if (!span_take_until(&hosts, ' ', &name) || span_is(name, "#"))
			continue;
		size_t distance = text_distance(text, name);
		if (distance > 0) {
			guess = distance <= 2 && name.len > 3 ? name : guess;
			continue;
		}
		AUTO_FREE char *preset = xformat("preset %.*s", SPAN_SHOWN(name));
		int r = 0;
		while (r == 0 && span_take_item(&hosts, ' ', &host))
			r = add_rule(network, host, preset, err);
		return r;
	}
	if (guess.data && !span_has(text, '.') && !span_has(text, ':'))
		return error_set(err, -EINVAL,
		                 "there is no preset '%.*s'; did you mean %.*s? For a host of that "
		                 "name, add its port",
		                 SPAN_SHOWN(text), SPAN_SHOWN(guess));
	return add_rule(network, text, origin, err);
}

static bool is_method(const char *text)
{
	return *text && text[strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")] == '\0';
}

static bool is_path_pattern(const char *text)
{
	for (const char *star = text; (star = strchr(star, '*')); star++)
		if (star[1] != '\0' && star[1] != '/')
			return false;
	return text[0] == '/' && !strpbrk(text, "?# ");
}

static int read_list(json_t *list, bool (*is_valid)(const char *), const char *form,
                     struct strv *out, struct error *err)
{
	json_t *item;
	size_t i;

	/* An empty list could be taken for "none" or for "any". */
	if (json_array_size(list) == 0)
		return error_set(err, -EINVAL, "must be a list of at least one %s", form);
	json_array_foreach(list, i, item) {
		if (!json_is_string(item) || !is_valid(json_string_value(item)))
			return error_set(err, -EINVAL, "each must be a %s", form);
		strv_add(out, json_string_value(item));
	}
	return 0;
}

static int narrow_rule(struct allow_rule *rule, const char *key, json_t *value, struct error *err)
{
	if (strcmp(key, "methods") == 0)
		return read_list(value, is_method, "method in capitals", &rule->methods, err);
	if (strcmp(key, "paths") == 0)
		return read_list(value, is_path_pattern, "path such as /repos/*/issues or /v1/*",
		                 &rule->paths, err);
	if (strcmp(key, "max-sent") != 0)
		return error_set(err, -EINVAL,
		                 "unknown key; a rule has host, methods, paths and max-sent");
	if (json_is_integer(value) && json_integer_value(value) >= 0) {
		rule->max_sent = (uint64_t)json_integer_value(value);
		return 0;
	}
	/* Such as 1e6. */
	if (json_is_real(value) && json_real_value(value) >= 0 && json_real_value(value) < 1e18) {
		rule->max_sent = (uint64_t)json_real_value(value);
		return 0;
	}
	return size_parse(json_span(value), &rule->max_sent, err);
}

static int add_object(struct network *network, json_t *object, const char *origin,
                      struct error *err)
{
	json_t *host = json_object_get(object, "host"), *value;
	size_t first = network->rule_count;
	const char *key;

	if (!json_is_string(host))
		return error_set(err, -EINVAL, "a rule needs a \"host\"");
	int r = network_allow(network, json_span(host), origin, err);
	for (size_t i = first; r == 0 && i < network->rule_count; i++) {
		json_object_foreach(object, key, value) {
			if (r == 0 && value != host &&
			    (r = narrow_rule(&network->rules[i], key, value, err)) < 0)
				error_prefix(err, "%s: \"%s\"", json_string_value(host), key);
		}
	}
	return r;
}

int network_allow_json(struct network *network, json_t *object, struct error *err)
{
	return add_object(network, object, NULL, err);
}

int network_map_name(struct network *network, struct span text, struct error *err)
{
	struct span name, address = text;
	struct name_mapping mapping;

	if (!span_take_until(&address, '=', &name) || !hostname_parse(name, &mapping.name) ||
	    !ip_parse(address, &mapping.ip))
		return error_set(err, -EINVAL,
		                 "'%.*s' is not NAME=ADDR, such as db.example.com=10.0.0.5",
		                 SPAN_SHOWN(text));
	if (network->mapping_count == NETWORK_RULES_MAX)
		return error_set(err, -E2BIG, "more than %d names", NETWORK_RULES_MAX);
	APPEND(network->mappings, network->mapping_count) = mapping;
	return 0;
}

int network_open_host_port(struct network *network, struct span text, struct error *err)
{
	if (network->host_port_count == HOST_PORTS_MAX)
		return error_set(err, -E2BIG, "more than %d ports", HOST_PORTS_MAX);
	if (!port_parse(text, &network->host_ports[network->host_port_count]))
		return error_set(err, -EINVAL, "'%.*s' is not a port from 1 to 65535",
		                 SPAN_SHOWN(text));
	network->host_port_count++;
	return 0;
}

static json_t *list_to_json(const struct strv *list)
{
	json_t *array = list->count ? json_array() : NULL;

	for (size_t i = 0; i < list->count; i++)
		json_array_append_new(array, json_text(span_of(list->items[i])));
	return array;
}

static json_t *rule_to_json(const struct allow_rule *rule)
{
	struct address_text host = host_pattern_format(&rule->host);
	/* The dot keeps a host from being read back as a preset. */
	bool is_bare = rule->host.kind == HOST_NAME && !strpbrk(host.text, ".:");

	return json_pack(
		"[{s:s+, s:o*, s:o*, s:o*}, s?]", "host", host.text, is_bare ? "." : "", "methods",
		list_to_json(&rule->methods), "paths", list_to_json(&rule->paths), "max-sent",
		rule->max_sent == UNLIMITED ? NULL : json_integer((json_int_t)rule->max_sent),
		rule->origin);
}

json_t *network_to_json(const struct network *network)
{
	json_t *rules = json_array(), *mappings = json_array(), *ports = json_array();

	for (size_t i = 0; i < network->rule_count; i++)
		json_array_append_new(rules, rule_to_json(&network->rules[i]));
	for (size_t i = 0; i < network->mapping_count; i++)
		json_array_append_new(mappings,
		                      json_sprintf("%s=%s", network->mappings[i].name.text,
		                                   ip_format(&network->mappings[i].ip).text));
	for (size_t i = 0; i < network->host_port_count; i++)
		json_array_append_new(ports, json_sprintf("%u", network->host_ports[i]));
	return json_pack("{s:o, s:o, s:o}", "allow", rules, "resolve", mappings, "host-port",
	                 ports);
}

int network_from_json(struct network *network, json_t *object, struct error *err)
{
	json_t *item;
	size_t i;
	int r = 0;

	json_array_foreach(json_object_get(object, "allow"), i, item)
		r = r
		            ?: add_object(network, json_array_get(item, 0),
		                          json_string_value(json_array_get(item, 1)), err);
	json_array_foreach(json_object_get(object, "resolve"), i, item)
		r = r ?: network_map_name(network, json_span(item), err);
	json_array_foreach(json_object_get(object, "host-port"), i, item)
		r = r ?: network_open_host_port(network, json_span(item), err);
	json_array_foreach(json_object_get(object, "inner"), i, item) {
		struct ip_range *range = &APPEND(network->inner, network->inner_count);

		if (r == 0 && !ip_range_parse(json_span(item), range))
			r = error_set(err, -EINVAL, "'%.*s' is not a CIDR range, as 10.0.0.0/8 is",
			              SPAN_SHOWN(json_span(item)));
	}
	return r;
}

static int read_patterns(json_t *list, struct host_pattern **patterns, size_t *count,
                         struct error *err)
{
	json_t *item;
	size_t i;

	json_array_foreach(list, i, item) {
		int r = host_pattern_parse(json_span(item), PORTS_ANY, &APPEND(*patterns, *count),
		                           err);

		if (r < 0)
			return r;
	}
	return 0;
}

int client_rules_from_json(struct client_rules *rules, json_t *object, struct error *err)
{
	int r = read_patterns(json_object_get(object, "allow"), &rules->allowed,
	                      &rules->allowed_count, err);

	return r
	               ?: read_patterns(json_object_get(object, "deny"), &rules->denied,
	                                &rules->denied_count, err);
}

void client_rules_done(struct client_rules *rules)
{
	free(rules->allowed);
	free(rules->denied);
	*rules = (struct client_rules){ 0 };
}

static int check_header(const char *name, struct span value, struct error *err)
{
	/* These say where a request goes, where it ends, or whether its answer can be redacted. */
	static const char *const ours[] = { "Host",       "Content-Length", "Transfer-Encoding",
		                            "Connection", "Upgrade",        "TE",
		                            "Expect",     "Accept-Encoding" };

	ARRAY_EACH(reserved, ours) {
		if (span_is_nocase(span_of(name), *reserved))
			return error_set(err, -EINVAL, "the header %s cannot be set", *reserved);
	}
	if (!*name || name[strspn(name, TOKEN_CHARACTERS)] || !value.data ||
	    span_has(value, '\r') || span_has(value, '\n') || span_has(value, '\0'))
		return error_set(err, -EINVAL,
		                 "the header '%s' needs a valid name, and one line of text", name);
	return 0;
}

int client_headers_check(json_t *headers, struct error *err)
{
	const char *name;
	json_t *value;
	int r = 0;

	if (json_object_size(headers) > RULE_HEADERS_MAX)
		return error_set(err, -EINVAL, "a host can have %d headers", RULE_HEADERS_MAX);
	json_object_foreach(headers, name, value)
		r = r ?: check_header(name, json_span(value), err);
	return r;
}
