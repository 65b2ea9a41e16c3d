#include "policy/socks_proxy.h"

#define LOGIN_MAX 255

/* Counts the members that are not null, which the SDKs' own types allow anywhere. */
static size_t count_members(json_t *object)
{
	const char *key;
	json_t *value;
	size_t count = 0;

	json_object_foreach(object, key, value)
		count += !json_is_null(value);
	return count;
}

/* Counts it if it is a string without NUL. Anything else is then found to be left over. */
static const char *take_text(json_t *object, const char *key, size_t *taken)
{
	json_t *value = json_object_get(object, key);

	if (!json_is_string(value) || span_has(json_span(value), '\0'))
		return NULL;
	++*taken;
	return json_string_value(value);
}

static int read_tls(struct socks_proxy *out, json_t *tls, struct error *err)
{
	json_t *enabled = json_object_get(tls, "enabled");
	size_t taken = 1;
	const char *name = take_text(tls, "serverName", &taken);

	out->has_tls = json_is_true(enabled);
	out->roots = take_text(tls, "caCert", &taken);
	if (!json_is_boolean(enabled) || taken != count_members(tls))
		return error_set(err, -EINVAL, "tls has the form {enabled, serverName?, caCert?}");
	if (!out->has_tls && taken > 1)
		return error_set(err, -EINVAL, "tls has other fields only if it is enabled");
	if (!name)
		out->certified = out->at;
	else if (!destination_parse_host(span_of(name), &out->certified))
		return error_set(err, -EINVAL, "tls.serverName must be a host's name");
	if (out->roots && !strstr(out->roots, "-----BEGIN CERTIFICATE-----"))
		return error_set(err, -EINVAL, "tls.caCert must hold certificates in PEM");
	return 0;
}

int socks_proxy_from_json(struct socks_proxy *out, json_t *object, struct error *err)
{
	json_t *tls = json_object_get(object, "tls");
	size_t taken = json_is_object(tls);
	const char *address = take_text(object, "address", &taken);
	const char *username = take_text(object, "username", &taken) ?: "";
	struct span host, port;

	*out = (struct socks_proxy){ .username = *username ? username : NULL,
		                     .password = take_text(object, "password", &taken) ?: "" };
	if (!object)
		return 0;
	if (!address || taken != count_members(object))
		return error_set(err, -EINVAL,
		                 "it has the form {address, username?, password?, tls?}");
	if (!authority_split(span_of(address), &host, &port) ||
	    !destination_parse_host(host, &out->at) || !port_parse(port, &out->at.port))
		return error_set(err, -EINVAL,
		                 "address must be HOST:PORT, such as proxy.example.com:1080");
	if (strlen(username) > LOGIN_MAX || strlen(out->password) > LOGIN_MAX)
		return error_set(err, -EINVAL, "username and password can each have %d bytes",
		                 LOGIN_MAX);
	if (*out->password && !*username)
		return error_set(err, -EINVAL, "a password needs a username");
	return json_is_object(tls) ? read_tls(out, tls, err) : 0;
}

static int refuse_beyond(const struct destination *at, struct error *err)
{
	return error_set(err, -ERANGE,
	                 "the proxy at %s is beyond what this server allows; its operator can add "
	                 "it with `hutch serve --allow`",
	                 destination_format(at).text);
}

static int check_place(const struct network *network, const struct destination *at, bool needs_rule,
                       struct error *err)
{
	struct verdict verdict = network_judge(network, NULL, at);

	if (needs_rule && !verdict.rule)
		return refuse_beyond(at, err);
	if (verdict.narrowed || verdict.cap)
		return error_set(
			err, -ERANGE,
			"%s cannot be a proxy, since this server limits what may be sent there",
			destination_format(at).text);
	return 0;
}

int socks_proxy_check(const struct socks_proxy *proxy, const struct network *network,
                      struct error *err)
{
	const struct destination *at = &proxy->at;
	const struct destination asked_for = { .name = proxy->certified.name, .port = at->port };
	bool has_name = *at->name.text;

	if (at->port == 0)
		return 0;
	if (!has_name && network_refuse_address(network, NULL, at, &at->ip, false))
		return refuse_beyond(at, err);

	int r = check_place(network, at, true, err);
	/* Many names share an address, and the one in the TLS picks among them, as for a guest. */
	if (r == 0 && *asked_for.name.text &&
	    (r = check_place(network, &asked_for, has_name, err)) < 0)
		error_prefix(err, "tls.serverName");
	return r;
}
