#include "policy/secret.h"

#include "base/alloc.h"
#include "policy/quantity.h"

#define FILE_REFRESH_MS 5000
#define COMMAND_REFRESH_MS 300000
#define COMMAND_TIMEOUT_MS 30000
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

void secrets_done(struct secrets *secrets)
{
	for (struct secret *secret = secrets->items; secrets->count > 0;
	     secrets->count--, secret++) {
		free(secret->name);
		free(secret->hosts);
		free(secret->from);
		free(secret->header);
		free(secret->query);
	}
	free(TAKE_PTR(secrets->items));
}

struct secret *secrets_find(const struct secrets *secrets, const char *name)
{
	for (size_t i = 0; i < secrets->count; i++)
		if (strcmp(secrets->items[i].name, name) == 0)
			return &secrets->items[i];
	return NULL;
}

/* The errors here repeat nothing that was given, in case it was the value. */
static struct secret *find_or_add(struct secrets *secrets, struct span text, struct error *err)
{
	AUTO_FREE char *name = span_dup(text);
	struct secret *secret = secrets_find(secrets, name);

	if (text.len == 0 || text.len > 128 || strspn(name, NAME_CHARACTERS) != text.len) {
		error_format(err, -EINVAL, false,
		             "a secret's name is that of a variable, such as API_KEY");
		return NULL;
	}
	if (!secret && secrets->count >= SECRETS_MAX) {
		error_format(err, -E2BIG, false, "more than %d secrets", SECRETS_MAX);
		return NULL;
	}
	if (!secret) {
		secret = &APPEND(secrets->items, secrets->count);
		*secret = (struct secret){ .name = TAKE_PTR(name),
			                   .refresh_ms = UNLIMITED,
			                   .timeout_ms = COMMAND_TIMEOUT_MS };
	}
	return secret;
}

static int add_host(struct secret *secret, struct span text, struct error *err)
{
	struct host_pattern host;

	if (host_pattern_parse(text, 443, &host, err) < 0 || host.kind == HOST_PUBLIC ||
	    (host.kind == HOST_RANGE && host.range.bits < 128) ||
	    (host.kind == HOST_WILDCARD && !strchr(host.name.text, '.')) ||
	    /* Most likely the value itself, which would then be printed as a host. */
	    (host.kind == HOST_NAME && !span_has(text, '.') && !span_has(text, ':')))
		return error_set(
			err, -EINVAL,
			"%s must be followed by the host that may have it, such as "
			"%s=api.example.com or %s=*.example.com:8443; its value comes from the "
			"variable of that name",
			secret->name, secret->name, secret->name);
	APPEND(secret->hosts, secret->host_count) = host;
	return 0;
}

int secrets_declare(struct secrets *secrets, struct span text, struct error *err)
{
	struct span name = text, host;
	bool has_hosts = span_take_until(&text, '=', &name);
	struct secret *secret = find_or_add(secrets, name, err);
	int r = 0;

	if (!secret)
		return err->code;
	secret->declared = true;
	if (has_hosts && text.len == 0)
		return add_host(secret, text, err);
	while (r == 0 && has_hosts && span_take_item(&text, ',', &host))
		r = add_host(secret, host, err);
	return r;
}

static void set_source(struct secret *secret, enum secret_source source, struct span from)
{
	static const uint64_t refresh_ms[] = { UNLIMITED, FILE_REFRESH_MS, COMMAND_REFRESH_MS };

	free(secret->from);
	secret->from = span_dup(from);
	secret->source = source;
	if (secret->refresh_ms == UNLIMITED)
		secret->refresh_ms = refresh_ms[source];
}

int secrets_set_source(struct secrets *secrets, enum secret_source source, struct span text,
                       struct error *err)
{
	struct span name;

	if (!span_take_until(&text, '=', &name) || text.len == 0)
		return error_set(err, -EINVAL, "the form is NAME=%s",
		                 source == SECRET_FROM_FILE ? "PATH" : "COMMAND");
	struct secret *secret = find_or_add(secrets, name, err);
	if (!secret)
		return err->code;
	set_source(secret, source, text);
	return 0;
}

/* A short one would also be found where it was not meant. */
static int set_placeholder(struct secret *secret, const char *text, struct error *err)
{
	size_t len = strspn(text, NAME_CHARACTERS "-");

	if (text[len] || len < 20 || len >= sizeof(secret->placeholder))
		return error_set(err, -EINVAL, "must be 20 to 127 letters, digits, '_' and '-'");
	memcpy(secret->placeholder, text, len + 1);
	return 0;
}

static int set_key(struct secret *secret, const char *key, json_t *value, struct error *err)
{
	static const char *const sources[] = { "env", "file", "command" };
	struct span text = json_span(value);
	int r = 0;

	if (strcmp(key, "hosts") == 0 && json_is_array(value)) {
		for (size_t i = 0; r == 0 && i < json_array_size(value); i++)
			r = add_host(secret, json_span(json_array_get(value, i)), err);
		return r;
	}
	if (text.len == 0)
		return error_set(err, -EINVAL, "must be a string");
	if (strcmp(key, "hosts") == 0)
		return add_host(secret, text, err);
	if (strcmp(key, "placeholder") == 0)
		return set_placeholder(secret, json_string_value(value), err);
	if (strcmp(key, "refresh") == 0)
		return limit_parse(LIMIT_TIMEOUT, text, &secret->refresh_ms, err);
	if (strcmp(key, "timeout") == 0)
		return limit_parse(LIMIT_TIMEOUT, text, &secret->timeout_ms, err);
	for (enum secret_source source = 0; source < ARRAY_LEN(sources); source++) {
		if (strcmp(key, sources[source]) == 0) {
			set_source(secret, source, text);
			return 0;
		}
	}
	char **place = strcmp(key, "header") == 0  ? &secret->header
	               : strcmp(key, "query") == 0 ? &secret->query
	                                           : NULL;
	if (!place)
		return error_set(
			err, -EINVAL,
			"unknown key; a secret has name, hosts, env, file, command, refresh, "
			"timeout, header, query and placeholder");
	free(*place);
	*place = span_dup(text);
	return 0;
}

int secrets_declare_json(struct secrets *secrets, json_t *object, struct error *err)
{
	json_t *name = json_object_get(object, "name"), *value;
	struct secret *secret = find_or_add(secrets, json_span(name), err);
	const char *key;

	if (!secret)
		return err->code;
	secret->declared = true;
	json_object_foreach(object, key, value) {
		if (value != name && set_key(secret, key, value, err) < 0) {
			error_prefix(err, "%s: \"%s\"", secret->name, key);
			return err->code;
		}
	}
	return 0;
}

void secrets_add_companion(struct secrets *secrets, const char *name, const char *of)
{
	struct error err;
	struct secret *companion = find_or_add(secrets, span_of(name), &err);
	const struct secret *original = secrets_find(secrets, of);

	if (!companion || companion->declared)
		return;
	companion->declared = true;
	for (size_t i = 0; i < original->host_count; i++)
		APPEND(companion->hosts, companion->host_count) = original->hosts[i];
}

bool looks_like_credential(const char *assignment)
{
	static const char *const words[] = { "SECRET", "TOKEN",  "PASSWORD", "PASSWD",
		                             "KEY",    "APIKEY", "PAT",      "CREDENTIALS" };
	static const char *const prefixes[] = { "sk-",       "sk_live_",    "ghp_",   "gho_",
		                                "ghs_",      "github_pat_", "glpat-", "xoxb-",
		                                "xoxp-",     "AKIA",        "ASIA",   "AIza",
		                                "hf_",       "npm_",        "pypi-",  "eyJ",
		                                "-----BEGIN" };
	struct span value = span_of(assignment), name = SPAN(""), word;

	span_take_until(&value, '=', &name);
	while (value.len >= 8 && value.data[0] != '/' && span_take_item(&name, '_', &word)) {
		ARRAY_EACH(known, words) {
			if (span_is_nocase(word, *known))
				return true;
		}
	}
	ARRAY_EACH(prefix, prefixes) {
		if (value.len >= 16 && span_is(span_head(value, strlen(*prefix)), *prefix))
			return true;
	}
	/* A URL with a password. */
	size_t scheme_end = span_find(value, SPAN("://"));
	struct span rest = span_after(value, scheme_end + 3), authority = SPAN(""), user;
	span_take_item(&rest, '/', &authority);
	return scheme_end != SIZE_MAX && span_take_until(&authority, '@', &user) &&
	       span_has(user, ':');
}
