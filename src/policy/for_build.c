#include "policy/for_build.h"

#include "base/alloc.h"

#define SECRET_FORM "{s:s, s:b, s:o, s:i, s:s*, s:I, s:I, s:s*, s:s*, s:s}"

static json_t *pack_secret(const struct policy *policy, const struct secret *secret)
{
	/* The builder is in the server's folder, where the same name may be the operator's file. */
	AUTO_FREE char *path = secret->source == SECRET_FROM_FILE
	                               ? policy_resolve_path(policy, span_of(secret->from))
	                               : NULL;
	json_t *hosts = json_array();

	for (size_t i = 0; i < secret->host_count; i++)
		json_array_append_new(hosts,
		                      json_string(host_pattern_format(&secret->hosts[i]).text));
	return json_pack(SECRET_FORM, "name", secret->name, "declared", secret->declared, "hosts",
	                 hosts, "source", secret->source, "from", path ?: secret->from, "refresh",
	                 (json_int_t)secret->refresh_ms, "timeout", (json_int_t)secret->timeout_ms,
	                 "header", secret->header, "query", secret->query, "placeholder",
	                 secret->placeholder);
}

json_t *policy_pack_for_build(const struct policy *policy)
{
	json_t *limits = json_array(), *env = json_array(), *secrets = json_array();

	ARRAY_EACH(limit, policy->limits.of)
		json_array_append_new(limits, json_integer((json_int_t)*limit));
	for (size_t i = 0; i < policy->env.count; i++)
		json_array_append_new(env, json_text(span_of(policy->env.items[i])));
	for (size_t i = 0; i < policy->secrets.count; i++)
		json_array_append_new(secrets, pack_secret(policy, &policy->secrets.items[i])
		                                       ?: json_null());
	return json_pack("{s:s*, s:i, s:b, s:b, s:s*, s:o, s:o, s:o, s:o}", "tenant",
	                 policy->tenant, "level", policy->level, "emulate", policy->emulate,
	                 "strict", policy->strict, "audit", policy->audit_path, "limits", limits,
	                 "env", env, "secrets", secrets, "network",
	                 network_to_json(&policy->network));
}

static char *copy_text(const json_t *object, const char *key)
{
	const char *text = json_get_string(object, key);

	return text ? xstrdup(text) : NULL;
}

static uint64_t get_number(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

static int unpack_secret(struct secrets *secrets, const json_t *packed, struct error *err)
{
	struct span placeholder = json_span(json_object_get(packed, "placeholder"));
	const json_t *host;
	size_t i;

	if (!json_get_string(packed, "name") || placeholder.len >= PLACEHOLDER_SIZE)
		return error_set(err, -EINVAL, "a secret's settings are not UTF-8");
	APPEND(secrets->items, secrets->count) = (struct secret){
		.name = copy_text(packed, "name"),
		.declared = json_is_true(json_object_get(packed, "declared")),
		.source = (enum secret_source)get_number(packed, "source"),
		.from = copy_text(packed, "from"),
		.refresh_ms = get_number(packed, "refresh"),
		.timeout_ms = get_number(packed, "timeout"),
		.header = copy_text(packed, "header"),
		.query = copy_text(packed, "query"),
	};

	struct secret *secret = &secrets->items[secrets->count - 1];
	memcpy(secret->placeholder, placeholder.data ?: "", placeholder.len);
	json_array_foreach(json_object_get(packed, "hosts"), i, host) {
		int r = host_pattern_parse(json_span(host), PORTS_WEB,
		                           &APPEND(secret->hosts, secret->host_count), err);

		if (r < 0)
			return r;
	}
	return 0;
}

int policy_unpack_for_build(struct policy *policy, json_t *packed, struct error *err)
{
	const json_t *limits = json_object_get(packed, "limits"), *item;
	size_t i;
	int r;

	if (json_array_size(limits) != LIMIT_COUNT)
		return error_set(err, -EINVAL, "the server sent no policy");
	policy->level = (enum level)get_number(packed, "level");
	policy->emulate = json_is_true(json_object_get(packed, "emulate"));
	policy->strict = json_is_true(json_object_get(packed, "strict"));
	policy->tenant = json_get_string(packed, "tenant");
	policy->audit_path = copy_text(packed, "audit");
	json_array_foreach(limits, i, item)
		policy->limits.of[i] = (uint64_t)json_integer_value(item);
	json_array_foreach(json_object_get(packed, "env"), i, item)
		strv_push(&policy->env, span_dup(json_span(item)));
	json_array_foreach(json_object_get(packed, "secrets"), i, item)
		if ((r = unpack_secret(&policy->secrets, item, err)) < 0)
			return r;
	return network_from_json(&policy->network, json_object_get(packed, "network"), err);
}
