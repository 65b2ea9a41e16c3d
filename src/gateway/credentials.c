/* Which secrets there are, and which hosts they are for. inject.c uses them. */
#include "gateway/credentials.h"

#include "base/alloc.h"
#include "policy/network.h"

/* Former values stay redacted. */
static void clear(struct credentials *credentials)
{
	struct redactions kept = credentials->redactions;

	for (size_t i = 0; i < credentials->count; i++) {
		free(credentials->items[i].hosts);
		database_done(&credentials->items[i].database);
	}
	free(credentials->items);
	free(credentials->rules);
	json_decref(credentials->configuration);
	memset(credentials, 0, sizeof(*credentials));
	credentials->redactions = kept;
}

void credentials_done(struct credentials *credentials)
{
	clear(credentials);
	redactions_done(&credentials->redactions);
}

static int add_credential(struct credentials *credentials, json_t *object, struct error *err)
{
	struct credential *item = &APPEND(credentials->items, credentials->count);
	json_t *hosts = json_object_get(object, "hosts");
	int r = 0;

	*item = (struct credential){
		json_get_string(object, "name"),  json_get_string(object, "placeholder"),
		json_get_string(object, "value"), json_get_string(object, "header"),
		json_get_string(object, "query"), json_get_string(object, "roots"),
	};
	if (!item->name || !item->placeholder || !item->value)
		return error_set(err, -EINVAL, "a secret lacks its name, placeholder or value");
	if (strpbrk(item->value, "\r\n"))
		return error_set(err, -EINVAL, "the secret %s has a line break", item->name);
	for (size_t i = 0; r == 0 && i < json_array_size(hosts); i++)
		r = host_pattern_parse(json_span(json_array_get(hosts, i)), PORTS_WEB,
		                       &APPEND(item->hosts, item->host_count), err);
	if (item->host_count == 0)
		return database_parse(span_of(item->value), &item->database, err);
	redactions_add(&credentials->redactions, item->value);
	return r;
}

static int add_rule(struct credentials *credentials, json_t *object, struct error *err)
{
	struct header_rule *rule = &APPEND(credentials->rules, credentials->rule_count);
	const char *name;
	json_t *value;

	*rule = (struct header_rule){ .headers = json_object_get(object, "headers"),
		                      .secrets = json_object_get(object, "secrets") };
	json_object_foreach(rule->secrets, name, value)
		redactions_add(&credentials->redactions, json_string_value(value) ?: "");
	return client_headers_check(rule->headers, err)
	               ?: host_pattern_parse(json_span(json_object_get(object, "host")), PORTS_ANY,
	                                     &rule->host, err);
}

int credentials_configure(struct credentials *credentials, json_t *configuration, struct error *err)
{
	json_t *secrets = json_object_get(configuration, "secrets");
	json_t *rules = json_object_get(json_object_get(configuration, "client"), "headers");
	int r = 0;

	clear(credentials);
	credentials->configuration = json_incref(configuration);
	for (size_t i = 0; r == 0 && i < json_array_size(secrets); i++)
		r = add_credential(credentials, json_array_get(secrets, i), err);
	for (size_t i = 0; r == 0 && i < json_array_size(rules); i++)
		r = add_rule(credentials, json_array_get(rules, i), err);
	if (r < 0)
		clear(credentials);
	return r;
}

bool credentials_guard(const struct credentials *credentials, const struct destination *to)
{
	for (size_t i = 0; i < credentials->count; i++)
		for (size_t j = 0; j < credentials->items[i].host_count; j++)
			if (host_pattern_has_host(&credentials->items[i].hosts[j], to))
				return true;
	return false;
}

bool credential_is_for(const struct credential *credential, const struct destination *to)
{
	const struct destination *database = &credential->database.seen_as;

	for (size_t i = 0; i < credential->host_count; i++)
		if (host_pattern_matches(&credential->hosts[i], to))
			return true;
	return credential->host_count == 0 && database->port == to->port &&
	       destination_same_host(database, to);
}

const struct credential *credentials_find(const struct credentials *credentials, const char *name,
                                          const struct destination *to)
{
	for (size_t i = 0; i < credentials->count; i++)
		if (strcmp(credentials->items[i].name, name) == 0 &&
		    credential_is_for(&credentials->items[i], to))
			return &credentials->items[i];
	return NULL;
}

const struct header_rule *credentials_header_rule(const struct credentials *credentials,
                                                  const struct destination *to)
{
	const struct header_rule *best = NULL;

	for (size_t i = 0; i < credentials->rule_count; i++) {
		const struct header_rule *rule = &credentials->rules[i];

		if (host_pattern_matches(&rule->host, to) &&
		    (!best || host_pattern_is_narrower(&rule->host, &best->host)))
			best = rule;
	}
	return best;
}
